// Attention in fp32 arithmetic, as two products with tiles in registers. A thread has ROWS queries, and shares each
// with ACROSS threads: of a step's keys it has KEY_QUADS vectors, and of the columns COLUMN_QUADS. The factors pass
// through shared memory in slices, of SLICE_DEPTH vectors and then of SLICE_KEYS keys, so a head can be of any size.
// Vectors are four floats, and zero beyond the last depth, and for values beyond the last key.
//   Query hold_query(int batch, int query, int depth_vector), Key hold_key(int batch, int key, int depth_vector)
//   Value hold_value(int batch, int key, int column_vector)
//   uvec4 load_query(..., Query held), load_key(..., Key held), load_value(..., Value held)
#include "attention.glsl"
#include "afresh.glsl"

const int DOWN = THREADS / ACROSS, COLUMN_VECTORS = COLUMN_QUADS * ACROSS;
const int FACTOR_PITCH = SLICE_DEPTH | 1, WEIGHT_PITCH = KEYS / 4 | 1, KEYS_START = QUERIES * FACTOR_PITCH;

// Queries and keys, and then weights; what a row's threads pool, and then values.
shared vec4 first_stage[max((QUERIES + KEYS) * FACTOR_PITCH, QUERIES * WEIGHT_PITCH)];
shared vec4 second_stage[max(SLICE_KEYS * COLUMN_VECTORS, QUERIES * ACROSS / 4)];

int down, across;
vec4 scores[ROWS][KEY_QUADS], sums[ROWS][COLUMN_QUADS];
float peaks[ROWS], totals[ROWS];
Query next_queries[SHARE_OF(QUERIES, SLICE_DEPTH)];
Key next_keys[SHARE_OF(KEYS, SLICE_DEPTH)];
Value next_values[SHARE_OF(SLICE_KEYS, COLUMN_VECTORS)];

#define QUERY_PLACE batch, first_query + row, slice * SLICE_DEPTH + column
#define KEY_PLACE batch, step * KEYS + row, slice * SLICE_DEPTH + column
#define VALUE_PLACE batch, step * KEYS + slice * SLICE_KEYS + row, band * COLUMN_VECTORS + column

int tile_row(int i) { return i * DOWN + down; }

// The threads of a row find the same lane of their vectors of keys in neighbouring rows, and so in different banks.
int key_row(int vector, int lane) { return lane * (KEYS / 4) + vector; }

void fetch_factors(int step, int slice, int thread) {
    FOR_STAGED(QUERIES, SLICE_DEPTH, QUERY_ROWS_FIRST, next_queries[slot] = hold_query(QUERY_PLACE))
    FOR_STAGED(KEYS, SLICE_DEPTH, KEY_ROWS_FIRST, next_keys[slot] = hold_key(KEY_PLACE))
}

void publish_factors(int step, int slice, int thread) {
    FOR_STAGED(QUERIES, SLICE_DEPTH, QUERY_ROWS_FIRST,
        first_stage[row * FACTOR_PITCH + column] = uintBitsToFloat(load_query(QUERY_PLACE, next_queries[slot])))
    FOR_STAGED(KEYS, SLICE_DEPTH, KEY_ROWS_FIRST,
        first_stage[KEYS_START + key_row(row >> 2, row & 3) * FACTOR_PITCH + column] =
            uintBitsToFloat(load_key(KEY_PLACE, next_keys[slot])))
}

void fetch_values(int step, int slice, int thread) {
    FOR_STAGED(SLICE_KEYS, COLUMN_VECTORS, VALUE_ROWS_FIRST, next_values[slot] = hold_value(VALUE_PLACE))
}

void publish_values(int step, int slice, int thread) {
    FOR_STAGED(SLICE_KEYS, COLUMN_VECTORS, VALUE_ROWS_FIRST,
        second_stage[row * COLUMN_VECTORS + column] = uintBitsToFloat(load_value(VALUE_PLACE, next_values[slot])))
}

void multiply_keys(int vector) {
    EACH(j, KEY_QUADS) {
        vec4 keys[4];
        EACH(lane, 4) keys[lane] = first_stage[KEYS_START + key_row(j * ACROSS + across, lane) * FACTOR_PITCH + vector];
        EACH(i, ROWS) {
            vec4 query = first_stage[tile_row(i) * FACTOR_PITCH + vector];
            EACH(k, 4) EACH(lane, 4) scores[i][j][lane] = fma(query[k], keys[lane][k], scores[i][j][lane]);
        }
    }
}

void multiply_values(int slice, int vector) {
    EACH(j, COLUMN_QUADS) {
        vec4 values[4];
        EACH(k, 4) values[k] = second_stage[(4 * vector + k) * COLUMN_VECTORS + j * ACROSS + across];
        EACH(i, ROWS) {
            vec4 weights = first_stage[tile_row(i) * WEIGHT_PITCH + slice * (SLICE_KEYS / 4) + vector];
            EACH(k, 4) sums[i][j] = fma(vec4(weights[k]), values[k], sums[i][j]);
        }
    }
}

void pool(int i, float value) { second_stage[tile_row(i) * (ACROSS / 4) + (across >> 2)][across & 3] = value; }

vec4 pooled(int i, int quad) { return second_stage[tile_row(i) * (ACROSS / 4) + quad]; }

void finish_scores(int step) {
    EACH(i, ROWS) {
        float top = MINUS_INFINITY;
        EACH(j, KEY_QUADS) {
            int vector = step * (KEYS / 4) + j * ACROSS + across;
            float four[4] = float[4](scores[i][j].x, scores[i][j].y, scores[i][j].z, scores[i][j].w);
            score(batch, first_query + tile_row(i), vector, four);
            EACH(lane, 4) {
                scores[i][j][lane] = RAGGED && 4 * vector + lane >= KEY_COUNT ? MINUS_INFINITY : four[lane];
                top = max(top, scores[i][j][lane]);
            }
        }
        pool(i, top);
    }
}

// With each weight at most MOST_WEIGHT, a sum is no larger than the largest value, and so cannot overflow.
void publish_weights() {
    EACH(i, ROWS) {
        vec4 tops = vec4(peaks[i]);
        EACH(quad, ACROSS / 4) tops = max(tops, pooled(i, quad));
        float peak = max(max(tops.x, tops.y), max(tops.z, tops.w));
        float base = base_of(peak), factor = weight_of(peaks[i], base);
        peaks[i] = peak;
        totals[i] *= factor;
        EACH(j, COLUMN_QUADS) sums[i][j] *= factor;
        EACH(j, KEY_QUADS) {
            vec4 weights;
            EACH(lane, 4) weights[lane] = weight_of(scores[i][j][lane], base) * MOST_WEIGHT;
            totals[i] += (weights.x + weights.y) + (weights.z + weights.w);
            first_stage[tile_row(i) * WEIGHT_PITCH + j * ACROSS + across] = weights;
        }
    }
}

void take_step(int turn) {
    int step = step_at(turn);
    EACH(i, ROWS) EACH(j, KEY_QUADS) scores[i][j] = vec4(0.0);
    [[dont_unroll]] for (int slice = 0; slice < DEPTH_SLICES; ++slice) {
        if (!PREFETCH) fetch_factors(step, slice, thread + afresh(turn + slice));
        barrier();
        publish_factors(step, slice, thread + afresh(turn + slice));
        barrier();
        if (PREFETCH && slice + 1 < DEPTH_SLICES) fetch_factors(step, slice + 1, thread);
        UNROLL for (int vector = 0; vector < SLICE_DEPTH; ++vector) multiply_keys(vector);
    }
    if (PREFETCH) fetch_values(step, 0, thread);
    finish_scores(step);
    barrier();
    publish_weights();
    if (PREFETCH && turn + 1 < STEPS) fetch_factors(step_at(turn + 1), 0, thread);
    [[dont_unroll]] for (int slice = 0; slice < KEYS / SLICE_KEYS; ++slice) {
        if (!PREFETCH) fetch_values(step, slice, thread + afresh(turn + slice));
        barrier();
        publish_values(step, slice, thread + afresh(turn + slice));
        barrier();
        if (PREFETCH && slice + 1 < KEYS / SLICE_KEYS) fetch_values(step, slice + 1, thread);
        UNROLL for (int vector = 0; vector < SLICE_KEYS / 4; ++vector) multiply_values(slice, vector);
    }
}

void finish() {
    barrier();
    EACH(i, ROWS) pool(i, totals[i]);
    barrier();
    EACH(i, ROWS) {
        vec4 parts = vec4(0.0);
        EACH(quad, ACROSS / 4) parts += pooled(i, quad);
        float total = (parts.x + parts.y) + (parts.z + parts.w);
        EACH(j, COLUMN_QUADS) {
            vec4 mean = sums[i][j] / total;
            int vector = band * COLUMN_VECTORS + j * ACROSS + across;
            store(batch, first_query + tile_row(i), vector, float[4](mean.x, mean.y, mean.z, mean.w), float[1](total));
        }
    }
}

void main() {
    if (!find_tile()) return;
    // Threads lie in squares of four, so that each reads both factors with a neighbour and one read serves the two.
    across = 2 * remainder(thread >> 2, ACROSS / 2) + (thread & 1);
    down = 2 * quotient(thread, 2 * ACROSS) + (thread >> 1 & 1);
    choose_steps();
    EACH(i, ROWS) {
        peaks[i] = MINUS_INFINITY, totals[i] = 0.0;
        EACH(j, COLUMN_QUADS) sums[i][j] = vec4(0.0);
    }
    if (PREFETCH) fetch_factors(first_step, 0, thread);
    [[dont_unroll]] for (int turn = 0; turn < step_count; ++turn) {
        take_step(turn);
#if SKIPS
        if (is_review_due(turn)) {
            EACH(i, ROWS) review(tile_row(i), peaks[i]);
            conclude_review();
        }
#endif
    }
    finish();
}
