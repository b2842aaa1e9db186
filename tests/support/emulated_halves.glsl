// Cooperative matrices of halves, laid out as in emulated_columns.glsl.
#define DEEP FRAGMENT_K
#define PER_VECTOR 8
#define RIGHT float[PART]
#define SUMS mat2x4
#include COLUMNS

void take(inout RIGHT m, int i, uvec4 vector, int at) { m[i] = half_at(vector, at); }
void take(inout SUMS m, int i, uvec4 vector, int at) { m[i / 4][i % 4] = uintBitsToFloat(vector[at]); }
float sum_at(SUMS m, int i) { return m[i / 4][i % 4]; }

#define sums_of mat2x4
#define times matrixCompMult

SUMS multiply_add(LEFT left, RIGHT right, SUMS sums) {
    float column[FRAGMENT_K];
    [[unroll]] for (int k = 0; k < PART; k += 2) {
        vec2 mine = vec2(right[k], right[k + 1]), first = mine;
#if PARTS == 2
        vec2 other = unpackHalf2x16(shuffle_xor(packFloat2x16(f16vec2(mine)), FRAGMENT_N));
        vec2 second = MY_TURN == 0 ? other : mine;
        first = MY_TURN == 0 ? mine : other;
        column[PART + k] = second.x, column[PART + k + 1] = second.y;
#endif
        column[k] = first.x, column[k + 1] = first.y;
    }
    [[unroll]] for (int i = 0; i < 8; ++i) {
        [[unroll]] for (int k = 0; k < FRAGMENT_K; ++k) sums[i / 4][i % 4] += half_at(left[k / 8 * 8 + i], k % 8) * column[k];
    }
    return sums;
}
