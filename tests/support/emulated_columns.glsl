// Cooperative matrices whose elements a kernel may not name, but for those of a right factor that is not shared.
// An invocation has one column of the sums, in every STRIDE-th row, and all of those rows of a left factor.
// It has that column of a right factor too: whole, so that invocations share its elements, or else a part.
#if FRAGMENT_M * FRAGMENT_N != 8 * SUBGROUP
#error an invocation must have eight sums
#endif
#define STRIDE (SUBGROUP / FRAGMENT_N)
#define PARTS (STRIDE / FACTOR_COPIES)
#define PART (FRAGMENT_K / PARTS)
#define MY_COLUMN int(LANE % FRAGMENT_N)
#define MY_TURN int(LANE / FRAGMENT_N)

#define LEFT uvec4[FRAGMENT_K]
#define RIGHT float[PART]
#define SUMS mat2x4

int reads(LEFT m) { return FRAGMENT_K; }
int reads(RIGHT m) { return PART; }
int reads(SUMS m) { return 8; }
ivec2 place(LEFT m, int i) { return ivec2(i % 8 * STRIDE + MY_TURN, i / 8 * 8); }
ivec2 place(RIGHT m, int i) { return ivec2(MY_TURN % PARTS * PART + i, MY_COLUMN); }
ivec2 place(SUMS m, int i) { return ivec2(i * STRIDE + MY_TURN, MY_COLUMN); }
int width(LEFT m) { return 8; }
int width(RIGHT m) { return 8; }
int width(SUMS m) { return 4; }

void take(inout LEFT m, int i, uvec4 vector, int at) { m[i] = vector; }  // row major only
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
