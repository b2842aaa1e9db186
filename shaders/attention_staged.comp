// Attention on tensor cores whose layout is not known, so that scores and weights pass through shared memory.
// Vectors are eight halves, and zero beyond the last depth, and for values beyond the last key.
//   uvec4 load_query(int batch, int query, int depth_vector), load_key(batch, key, depth_vector)
//   uvec4 load_value(int batch, int key, int column_vector)
#include "attention.glsl"
#include "afresh.glsl"

const int GROUPS = THREADS / SUBGROUP;
const int SHARE = THREADS / QUERIES;  // threads in a row of the softmax
const int MY_VECTORS = KEYS / 8 / SHARE;
const int DEPTH_PITCH = DEPTH / 8 | 1, VALUE_PITCH = COLUMNS / 8 | 1, WEIGHT_PITCH = KEYS / 8 | 1;
const int SCORE_PITCH = max(KEYS, COLUMNS) / 4 + 1, FACTOR_PITCH = FRAGMENT_N / 4;
const int ACROSS = COLUMNS / FRAGMENT_N, OUTPUTS = QUERIES / FRAGMENT_M * ACROSS;
const int MY_OUTPUTS = (OUTPUTS + GROUPS - 1) / GROUPS;

shared uvec4 queries[QUERIES * DEPTH_PITCH];
shared uvec4 block[KEYS * max(DEPTH_PITCH, VALUE_PITCH)];  // keys, then values
shared uvec4 scores[QUERIES * SCORE_PITCH];  // and at last the outputs
shared uvec4 weights[QUERIES * WEIGHT_PITCH];
shared uvec4 factors[QUERIES * FACTOR_PITCH];  // a matrix, since no thread knows which rows of a fragment it holds

int group;
float peak = MINUS_INFINITY, total = 0.0;
SUMS outputs[MY_OUTPUTS];

void multiply_keys(int base) {
    [[unroll]] for (int j = 0; j < KEYS / FRAGMENT_N / GROUPS; ++j) {
        int key = (j * GROUPS + group) * FRAGMENT_N;
        SUMS sums[QUERIES / FRAGMENT_M];
        [[unroll]] for (int k = 0; k < DEPTH; k += FRAGMENT_K) {
            RIGHT right;
            coopMatLoad(right, block, base + key * DEPTH_PITCH + k / 8, DEPTH_PITCH, COLUMN_MAJOR);
            [[unroll]] for (int i = 0; i < QUERIES / FRAGMENT_M; ++i) {
                LEFT left;
                coopMatLoad(left, queries, base + i * FRAGMENT_M * DEPTH_PITCH + k / 8, DEPTH_PITCH, ROW_MAJOR);
                if (k == 0) sums[i] = SUMS(0.0);
                sums[i] = coopMatMulAdd(left, right, sums[i]);
            }
        }
        [[unroll]] for (int i = 0; i < QUERIES / FRAGMENT_M; ++i) {
            coopMatStore(sums[i], scores, base + i * FRAGMENT_M * SCORE_PITCH + key / 4, SCORE_PITCH, ROW_MAJOR);
        }
    }
}

void read_scores(int row, int vector, out float values[8]) {
    uvec4 quads[2] = uvec4[2](scores[row * SCORE_PITCH + 2 * vector], scores[row * SCORE_PITCH + 2 * vector + 1]);
    [[unroll]] for (int lane = 0; lane < 8; ++lane) values[lane] = uintBitsToFloat(quads[lane / 4][lane % 4]);
}

void update_softmax(int step) {
    int row = quotient(thread, SHARE), sharer = remainder(thread, SHARE);
    float mine[MY_VECTORS][8], new_peak = peak;
    [[unroll]] for (int i = 0; i < MY_VECTORS; ++i) {
        read_scores(row, i * SHARE + sharer, mine[i]);
        int vector = step * (KEYS / 8) + i * SHARE + sharer;
        score(batch, first_query + row, vector, mine[i]);
        [[unroll]] for (int lane = 0; lane < 8; ++lane) {
            if (RAGGED && 8 * vector + lane >= KEY_COUNT) mine[i][lane] = MINUS_INFINITY;
            new_peak = max(new_peak, mine[i][lane]);
        }
    }
    [[unroll]] for (uint distance = 1u; distance < SHARE; distance *= 2u) {
        new_peak = max(new_peak, subgroupShuffleXor(new_peak, distance));
    }
    float base = base_of(new_peak), factor = weight_of(peak, base);
    peak = new_peak;
    total *= factor;
    [[unroll]] for (int i = 0; i < MY_VECTORS; ++i) {
        uvec4 halves;
        [[unroll]] for (int pair = 0; pair < 4; ++pair) {
            vec2 grown = vec2(weight_of(mine[i][2 * pair], base), weight_of(mine[i][2 * pair + 1], base));
            total += grown.x + grown.y;
            halves[pair] = vk_pack_halves(grown.x, grown.y);
        }
        weights[row * WEIGHT_PITCH + i * SHARE + sharer] = halves;
    }
    for (int quad = sharer; quad < FACTOR_PITCH; quad += SHARE) {
        factors[row * FACTOR_PITCH + quad] = uvec4(floatBitsToUint(factor));
    }
}

void multiply_values(int base) {
    [[unroll]] for (int i = 0; i < MY_OUTPUTS; ++i) {
        int fragment = min(i * GROUPS + group, OUTPUTS - 1);
        int row = fragment / ACROSS * FRAGMENT_M, column = fragment % ACROSS * FRAGMENT_N;
        SUMS factor;
        coopMatLoad(factor, factors, base + row * FACTOR_PITCH, FACTOR_PITCH, ROW_MAJOR);
        outputs[i] = outputs[i] * factor;
        [[unroll]] for (int key = 0; key < KEYS; key += FRAGMENT_K) {
            LEFT left;
            RIGHT right;
            coopMatLoad(left, weights, base + row * WEIGHT_PITCH + key / 8, WEIGHT_PITCH, ROW_MAJOR);
            coopMatLoad(right, block, base + key * VALUE_PITCH + column / 8, VALUE_PITCH, ROW_MAJOR);
            outputs[i] = coopMatMulAdd(left, right, outputs[i]);
        }
    }
}

void finish() {
    [[unroll]] for (int i = 0; i < MY_OUTPUTS; ++i) {
        int fragment = i * GROUPS + group;
        int at = fragment / ACROSS * FRAGMENT_M * SCORE_PITCH + fragment % ACROSS * FRAGMENT_N / 4;
        if (fragment < OUTPUTS) coopMatStore(outputs[i], scores, at, SCORE_PITCH, ROW_MAJOR);
    }
    [[unroll]] for (uint distance = 1u; distance < SHARE; distance *= 2u) total += subgroupShuffleXor(total, distance);
    barrier();
    for (int vector = thread % SHARE; vector < COLUMNS / 8; vector += SHARE) {
        float values[8];
        read_scores(thread / SHARE, vector, values);
        [[unroll]] for (int lane = 0; lane < 8; ++lane) values[lane] /= total;
        store(batch, first_query + thread / SHARE, vector, values, float[1](total));
    }
}

// Without PREFETCH, a vector at a time goes from memory to shared memory.
#define STAGE(HALVES, PITCH, load) \
    [[dont_unroll]] for (int item = thread; item < KEYS * (HALVES / 8); item += THREADS) { \
        int row = quotient(item, HALVES / 8), column = remainder(item, HALVES / 8); \
        block[row * PITCH + column] = load(batch, step * KEYS + row, column); \
    }

void main() {
    if (!find_tile()) return;
    group = int(gl_SubgroupID);
    choose_steps();
    [[unroll]] for (int i = 0; i < MY_OUTPUTS; ++i) outputs[i] = SUMS(0.0);

#if PREFETCH
    uvec4 keys[SHARE_OF(KEYS, DEPTH / 8)], values[SHARE_OF(KEYS, COLUMNS / 8)];
    FOR_MY_VECTORS(KEYS, DEPTH / 8, false, keys[slot] = load_key(batch, first_step * KEYS + row, column))
#endif
    FOR_MY_VECTORS(QUERIES, DEPTH / 8, false,
        queries[row * DEPTH_PITCH + column] = load_query(batch, first_query + row, column))
    [[dont_unroll]] for (int turn = 0; turn < step_count; ++turn) {
        int step = step_at(turn);
#if PREFETCH
        FOR_MY_VECTORS(KEYS, COLUMNS / 8, false, values[slot] = load_value(batch, step * KEYS + row, column))
        if (turn > 0) barrier();
        FOR_MY_VECTORS(KEYS, DEPTH / 8, false, block[row * DEPTH_PITCH + column] = keys[slot])
        if (turn + 1 < STEPS) {
            FOR_MY_VECTORS(KEYS, DEPTH / 8, false, keys[slot] = load_key(batch, step_at(turn + 1) * KEYS + row, column))
        }
#else
        if (turn > 0) barrier();
        STAGE(DEPTH, DEPTH_PITCH, load_key)
#endif
        barrier();
        multiply_keys(afresh(step));
        barrier();
#if PREFETCH
        FOR_MY_VECTORS(KEYS, COLUMNS / 8, false, block[row * VALUE_PITCH + column] = values[slot])
#else
        STAGE(COLUMNS, VALUE_PITCH, load_value)
#endif
        update_softmax(step);
        barrier();
        multiply_values(afresh(step));
#if SKIPS
        if (is_review_due(turn)) {
            review(quotient(thread, SHARE), peak);
            conclude_review();
        }
#endif
    }
    finish();
}
