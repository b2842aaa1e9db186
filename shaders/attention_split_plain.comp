// Attention for few queries in fp32 arithmetic, which needs no feature of the device. A thread scores one key of a
// step, and then sums one quad of columns over the keys of its team. `score` takes one key.
// Queries and keys are zero beyond the last depth, and values beyond the last key.
//   mat2x4 load_query(int batch, int row, int depth_vector)
//   Key hold_key(int batch, int key, int depth_vector), mat2x4 load_key(..., Key held)
//   Value hold_value(int batch, int key, int quad), uvec4 load_value(..., Value held)
#include "attention_split.glsl"

const int MEMBERS = THREADS / TEAMS;

shared mat2x4 queries[ROWS * DEPTH_VECTORS];
shared vec4 scores[ROWS][KEYS / 4], weights[ROWS][KEYS / 4];

int team, member;
float peaks[ROWS], totals[ROWS];
vec4 sums[ROWS];
// A step's first reads are made in the step before.
Key keys[HELD_KEYS];
Kept kept[ROWS];
Value values[HELD_VALUES];

void fetch_keys(int step, int first) { EACH(n, HELD_KEYS) keys[n] = hold_key(batch, step * KEYS + thread, first + n); }

void start_keys(int step) {
    fetch_keys(step, 0);
    EACH(row, ROWS) kept[row] = keep(batch, first_row + row, step * KEYS + thread);
}

void fetch_values(int step, int first) {
    EACH(n, HELD_VALUES) values[n] = hold_value(batch, step * KEYS + team * MEMBERS + first + n, member);
}

void find_scores(int step) {
    int key = step * KEYS + thread;
    vec2 products[ROWS];
    EACH(row, ROWS) products[row] = vec2(0.0);
    [[dont_unroll]] for (int first = 0; first < DEPTH_VECTORS; first += HELD_KEYS) {
        if (first > 0) fetch_keys(step, first);
        EACH(n, HELD_KEYS) {
            mat2x4 mine = load_key(batch, key, first + n, keys[n]);
            EACH(row, ROWS) {
                mat2x4 query = queries[row * DEPTH_VECTORS + first + n];
                EACH(side, 2) EACH(e, 4) products[row][side] = fma(query[side][e], mine[side][e], products[row][side]);
            }
        }
    }
    EACH(row, ROWS) {
        float own[1] = float[1](products[row].x + products[row].y);
        score(batch, first_row + row, key, own, kept[row]);
        scores[row][thread >> 2][thread & 3] = mix(MINUS_INFINITY, own[0], key < KEY_COUNT);
    }
}

void find_weights() {
    EACH(row, ROWS) {
        vec4 tops = vec4(peaks[row]);
        EACH(n, MEMBERS / 4) tops = max(tops, scores[row][team * MEMBERS / 4 + n]);
        float peak = max(max(tops.x, tops.y), max(tops.z, tops.w)), factor = weight_of(peaks[row], base_of(peak));
        peaks[row] = peak;
        totals[row] *= factor;
        sums[row] *= factor;
        float own = scores[row][thread >> 2][thread & 3];
        weights[row][thread >> 2][thread & 3] = weight_of(own, base_of(peak)) * MOST_WEIGHT;
    }
}

void add_values(int step) {
    [[dont_unroll]] for (int first = 0; first < MEMBERS; first += HELD_VALUES) {
        if (first > 0) fetch_values(step, first);
        EACH(quad, HELD_VALUES / 4) {
            int key = team * MEMBERS + first + 4 * quad;
            mat4 four;
            EACH(n, 4) four[n] = uintBitsToFloat(load_value(batch, step * KEYS + key + n, member, values[4 * quad + n]));
            EACH(row, ROWS) {
                vec4 shares = weights[row][key >> 2];
                totals[row] += (shares.x + shares.y) + (shares.z + shares.w);
                EACH(n, 4) sums[row] = fma(vec4(shares[n]), four[n], sums[row]);
            }
        }
    }
}

void main() {
    if (!find_part()) return;
    team = quotient(thread, MEMBERS);
    member = remainder(thread, MEMBERS);
    start_keys(part);
    fetch_values(part, 0);
    for (int at = thread; at < ROWS * DEPTH_VECTORS; at += THREADS) {
        queries[at] = load_query(batch, first_row + quotient(at, DEPTH_VECTORS), remainder(at, DEPTH_VECTORS));
    }
    EACH(row, ROWS) peaks[row] = MINUS_INFINITY, totals[row] = 0.0, sums[row] = vec4(0.0);
    barrier();
    [[dont_unroll]] for (int step = part; step < STEPS; step += PARTS) {
        find_scores(step);
        if (step + PARTS < STEPS) start_keys(step + PARTS);
        barrier();
        find_weights();
        barrier();
        add_values(step);
        if (step + PARTS < STEPS) fetch_values(step + PARTS, 0);
    }
    EACH(row, ROWS) {
        if (member < QUADS) post_sums(team, row, member, sums[row]);
        if (member == 0) post_total(team, row, peaks[row], totals[row]);
    }
    finish();
}
