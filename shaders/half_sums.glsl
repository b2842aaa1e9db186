// Multiplies two halves at a time: a word holds neighbours along K, in both factors. Each half of a word sums a run of
// eight products in fp16, which is then folded into fp32. A longer run would more than double a layer's error.
#include "finite.glsl"

const int STRIDE = 2;
// Of one factor. The roundings of a thousand subnormal sums then cost no more than the one of their stored total.
const float SCALE = 32.0;

uvec4 scaled(uvec4 factor) {
    [[unroll]] for (int word = 0; word < 4; ++word) {
        factor[word] = packFloat2x16(unpackFloat2x16(factor[word]) * float16_t(SCALE));
    }
    return factor;
}

uvec4 left_words(uvec4 loaded) { return loaded; }

// Halves that lie along N are loaded as two rows of four.
uvec4 right_words(uvec4 loaded) {
    if (!NARROW_RIGHT) return loaded;
    uvec2 low = loaded.xy & 0xffffu | loaded.zw << 16, high = loaded.xy >> 16 | loaded.zw & 0xffff0000u;
    return uvec4(low.x, high.x, low.y, high.y);
}

void multiply(int k_vector) {
    f16vec2 runs[ROWS][4 * QUADS_N];
    uvec4 left[ROWS];
    [[unroll]] for (int word = 0; word < 4 * STRIDE; ++word) {
        [[unroll]] for (int i = 0; i < ROWS && word % 4 == 0; ++i) left[i] = left_at(i, k_vector + word / 4);
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) {
            uvec4 right = right_at(4 * k_vector + word, j);
            [[unroll]] for (int i = 0; i < ROWS; ++i) {
                [[unroll]] for (int lane = 0; lane < 4; ++lane) {
                    f16vec2 a = unpackFloat2x16(left[i][word % 4]), b = unpackFloat2x16(right[lane]);
                    runs[i][4 * j + lane] = word == 0 ? a * b : fma(a, b, runs[i][4 * j + lane]);
                }
            }
        }
    }
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        [[unroll]] for (int n = 0; n < 4 * QUADS_N; ++n) {
            vec2 run = vec2(runs[i][n]);
            sums[i][n / 4][n % 4] = fma(run.x, 1.0 / SCALE, fma(run.y, 1.0 / SCALE, sums[i][n / 4][n % 4]));
        }
    }
}

// For where a run has overflowed: a row of the whole product, at a vector of its columns, in fp32.
void sum_plainly(int batch, int m, int n_vector, out float totals[4]) {
    totals = float[4](0.0, 0.0, 0.0, 0.0);
    [[dont_unroll]] for (int word = 0; word < STEPS * TILE_K / 2; ++word) {
        vec2 left = unpackHalf2x16(load_left(batch, m, word >> 2)[word & 3]);
        uvec4 right = right_words(load_right(batch, word, n_vector));
        [[unroll]] for (int lane = 0; lane < 4; ++lane) totals[lane] += dot(left, unpackHalf2x16(right[lane]));
    }
}
