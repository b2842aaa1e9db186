// Attention on tensor cores whose rows lie in quads, so that queries, scores and sums stay in registers. A subgroup
// has ROWS fragments of queries, and one of the PARTS of each step's keys. Vectors are as in factors.glsl, and zero
// beyond the last depth, and for values beyond the last key. `score` takes two keys.
//   Query hold_query(int batch, int query, int depth_vector), Value hold_value(int batch, int key, int column_vector)
//   Key hold_key(int batch, int key, int depth_vector), or (batch, depth, key_vector) if KEYS_ACROSS
//   VECTOR load_query(..., Query held), load_key(..., Key held), load_value(..., Value held)
// No unrolled loop holds both a branch and a matrix or a shuffle: a driver would then keep its arrays in memory.
#include "attention.glsl"
#include "quads.glsl"

shared uvec4 stage[STAGE_SIZE];  // keys and values, and at last the sums

#define SCALE 1.0  // of the pieces. With a larger one, a score could overflow to -infinity and pass for masked
#include "factors.glsl"

const int SIDE = 16, GROUPS = THREADS / SUBGROUP / PARTS;
const int DEEP = DEPTH / SIDE, LONG = KEYS / PARTS / SIDE, WIDE = COLUMNS / SIDE;  // in fragments
const int PAIRS = (DEEP + 1) / 2;
const int KEY_ROWS = KEYS_ACROSS ? DEPTH : KEYS, KEY_VECTORS = (KEYS_ACROSS ? KEYS : DEPTH) / 8;
const int VALUE_VECTORS = COLUMNS / 8, KEY_PITCH = PIECES * KEY_VECTORS | 1, VALUE_PITCH = PIECES * VALUE_VECTORS | 1;
const int VALUES_START = KEY_ROWS * KEY_PITCH, BUFFER_SIZE = VALUES_START + KEYS * VALUE_PITCH;

int group, part;
LEFT queries[ROWS][2 * PAIRS][PIECES];
SUMS starts[LONG], sums[ROWS][WIDE];
float scores[ROWS][LONG][8];
float peaks[ROWS][2], totals[ROWS][2];  // for the invocation's two rows of each fragment
vec2 lines[ROWS][2];  // from a score to its exponent
Key next_keys[SHARE_OF(KEY_ROWS, KEY_VECTORS)];
Value next_values[SHARE_OF(KEYS, VALUE_VECTORS)];

#define EACH_ROW EACH(i, ROWS) EACH(r, 2)
#define EACH_IN_ROW(FRAGMENTS) EACH(j, FRAGMENTS) [[unroll]] for (int e = 4 * r; e < 4 * r + 4; ++e)

#include "attention_factors.glsl"

int tile_row(int i, int r) { return (group * ROWS + i) * SIDE + row_of_element(4 * r); }

// A quad reads a row two fragments at a time.
void load_queries() {
    VECTOR vectors[ROWS][2][PAIRS];
    EACH_ROW EACH(pair, PAIRS) {
        int query = first_query + tile_row(i, r), vector = 4 * pair + int(gl_SubgroupInvocationID & 3u);
        vectors[i][r][pair] = load_query(batch, query, vector, hold_query(batch, query, vector));
    }
    EACH(i, ROWS) EACH(pair, PAIRS) {
        uvec4 upper[PIECES], lower[PIECES];
        cut(vectors[i][0][pair], upper);
        cut(vectors[i][1][pair], lower);
        EACH(piece, PIECES) {
            uvec4 first = transposed(upper[piece]), second = transposed(lower[piece]);
            queries[i][2 * pair + 1][piece] = left_of(uvec4(first.zw, second.zw));
            queries[i][2 * pair][piece] = left_of(uvec4(first.xy, second.xy));
        }
    }
}

#define KEY_PLACE batch, row + (KEYS_ACROSS ? 0 : step * KEYS), column + (KEYS_ACROSS ? step * KEY_VECTORS : 0)
#define VALUE_PLACE batch, step * KEYS + row, band * VALUE_VECTORS + column

void fetch(int step) {
    FOR_STAGED(KEY_ROWS, KEY_VECTORS, false, next_keys[slot] = hold_key(KEY_PLACE))
    FOR_STAGED(KEYS, VALUE_VECTORS, VALUE_ROWS_FIRST, next_values[slot] = hold_value(VALUE_PLACE))
}

void publish(int step, int base) {
    FOR_STAGED(KEY_ROWS, KEY_VECTORS, false,
        stage_vector(base + row * KEY_PITCH + column, KEY_VECTORS, load_key(KEY_PLACE, next_keys[slot])))
    FOR_STAGED(KEYS, VALUE_VECTORS, VALUE_ROWS_FIRST,
        VECTOR values = raised(load_value(VALUE_PLACE, next_values[slot]));
        stage_vector(base + VALUES_START + row * VALUE_PITCH + column, VALUE_VECTORS, values))
}

int first_key_of(int step) { return step * KEYS + part * LONG * SIDE + column_of_element(0); }

bool exists(int first_key, int j, int e) {
    return any(bvec2(!RAGGED, j * SIDE + 4 * (e & 2) + (e & 1) < KEY_COUNT - first_key));
}

// A score that IS_BARE is its product. One beyond the last key then starts from -infinity, and needs no other test.
void start_products(int step) {
    EACH(j, LONG) starts[j] = SUMS(0.0);
    [[dont_flatten]] if (IS_BARE && RAGGED && step == STEPS - 1) {
        int first_key = first_key_of(step);
        EACH(j, LONG) EACH(e, 8) starts[j][e] = mix(MINUS_INFINITY, 0.0, exists(first_key, j, e));
    }
}

void multiply_keys(int base) {
    SUMS products[ROWS][LONG];
    EACH(i, ROWS) EACH(j, LONG) products[i][j] = starts[j];
    EACH(k, DEEP) EACH(j, LONG) {
        RIGHT keys[PIECES];
        int key = (part * LONG + j) * SIDE;
        int at = base + (KEYS_ACROSS ? k * SIDE * KEY_PITCH + key / 8 : key * KEY_PITCH + 2 * k);
        READ_STAGED(keys, at, KEY_VECTORS, KEY_PITCH, KEYS_ACROSS ? ROW_MAJOR : COLUMN_MAJOR)
        EACH(i, ROWS) products[i][j] = add_product(products[i][j], queries[i][k], keys);
    }
    EACH(i, ROWS) EACH(j, LONG) EACH(e, 8) scores[i][j][e] = products[i][j][e];
}

void finish_scores(int step) {
    if (IS_BARE) return;
    int first_key = first_key_of(step), rows[ROWS][2];
    EACH_ROW rows[i][r] = first_query + tile_row(i, r);
    [[dont_flatten]] if (is_clear(step)) {
        EACH_ROW EACH_IN_ROW(LONG) scores[i][j][e] *= CLEAR_SCALE;
        return;
    }
    EACH_ROW EACH(j, LONG) EACH(pair, 2) {
        int e = 4 * r + 2 * pair;
        float both[2] = float[2](scores[i][j][e], scores[i][j][e + 1]);
        score(batch, rows[i][r], (first_key >> 1) + 8 * j + 4 * pair, both);
        EACH(n, 2) scores[i][j][e + n] = mix(MINUS_INFINITY, both[n], exists(first_key, j, e + n));
    }
}

// One multiply-add scales a score and takes off its row's peak. The scaled peak is rounded, so all of the row's
// exponents drift alike, by at most 8. Beyond FAR they would drift more. But scores are then so far apart that a power
// of two serves as the scale, and it rounds nothing.
const float FAR = float(1 << 28);

vec2 line_for(float peak) {
    float base = base_of(peak), rate = mix(BINARY_SCALE, COARSE_SCALE, abs(base) >= FAR / BINARY_SCALE);
    precise float offset = -base * rate;
    return vec2(rate, offset);
}

float drift_of(float peak) {
    precise float drift = fma(base_of(peak), line_for(peak).x, line_for(peak).y);
    return drift;
}

// What turns a weight under one peak into the same under a higher one.
float factor_between(float lower, float higher) {
    precise float gap = lower - base_of(higher);
    return vk_exp2(fma(gap, BINARY_SCALE, drift_of(higher) - drift_of(lower)));
}

// A peak may lag behind its row's scores for as long as the weights fit halves, so most steps rescale nothing.
const float MOST_LAG = 6.0 / BINARY_SCALE;

void follow_peaks() {
    float tops[ROWS][2];
    bool is_stale = false;
    EACH_ROW {
        vec2 top = vec2(peaks[i][r]);
        EACH_IN_ROW(LONG) top[e & 1] = max(top[e & 1], scores[i][j][e]);
        tops[i][r] = max(top.x, top.y);
    }
    EACH(bit, 2) EACH_ROW tops[i][r] = max(tops[i][r], subgroupShuffleXor(tops[i][r], 1u << bit));
    EACH_ROW is_stale = any(bvec2(is_stale, tops[i][r] - peaks[i][r] > MOST_LAG));
    [[dont_flatten]] if (!is_stale) return;
    EACH_ROW {
        float factor = factor_between(peaks[i][r], tops[i][r]);
        peaks[i][r] = tops[i][r];
        lines[i][r] = line_for(tops[i][r]);
        totals[i][r] *= factor;
        EACH_IN_ROW(WIDE) sums[i][j][e] *= factor;
    }
}

void find_weights(int i, int j, out LEFT weights[PIECES]) {
    mat2x4 grown;
    EACH(e, 8) grown[e / 4][e % 4] = vk_exp2(fma(scores[i][j][e], lines[i][e / 4].x, lines[i][e / 4].y));
    EACH(r, 2) totals[i][r] += (grown[r].x + grown[r].y) + (grown[r].z + grown[r].w);
    uvec4 pieces[PIECES];
    cut(vector_of(grown), pieces);
    EACH(piece, PIECES) weights[piece] = left_of(pieces[piece]);
}

void multiply_values(int base) {
    EACH(k, LONG) {
        LEFT weights[ROWS][PIECES];
        EACH(i, ROWS) find_weights(i, k, weights[i]);
        EACH(j, WIDE) {
            RIGHT values[PIECES];
            int at = base + VALUES_START + (part * LONG + k) * SIDE * VALUE_PITCH + 2 * j;
            READ_STAGED(values, at, VALUE_VECTORS, VALUE_PITCH, ROW_MAJOR)
            EACH(i, ROWS) sums[i][j] = add_product(sums[i][j], weights[i], values);
        }
    }
}

#include "attention_finish.glsl"

void main() {
    if (!find_tile()) return;
    group = remainder(int(gl_SubgroupID), GROUPS);
    part = PARTS == 1 ? 0 : quotient(int(gl_SubgroupID), GROUPS);
    choose_steps();
    if (PREFETCH) fetch(first_step);
    load_queries();
    EACH_ROW peaks[i][r] = MINUS_INFINITY, totals[i][r] = 0.0, lines[i][r] = line_for(0.0);
    EACH(i, ROWS) EACH(j, WIDE) sums[i][j] = SUMS(0.0);
    [[dont_unroll]] for (int turn = 0; turn < step_count; ++turn) {
        int step = step_at(turn), base = (turn & (BUFFERS - 1)) * BUFFER_SIZE;
        if (!PREFETCH) fetch(step);
        if (BUFFERS == 1 && turn > 0) barrier();
        publish(step, base);
        if (PREFETCH && turn + 1 < STEPS) fetch(step_at(turn + 1));
        start_products(step);
        barrier();
        multiply_keys(base);
        finish_scores(step);
        follow_peaks();
        multiply_values(base);
#if SKIPS
        if (is_review_due(turn)) {
            EACH_ROW review(tile_row(i, r), peaks[i][r]);
            conclude_review();
        }
#endif
    }
    finish();
}
