// Cooperative matrices of 16×16 whose rows lie in quads, as arrays of an invocation's eight elements.
// A right factor lies as the transpose of a left one. Its array is longer only so that overloads can tell them apart.
#define LEFT float16_t[8]
#define RIGHT float16_t[9]
#define SUMS float[8]

ivec2 place_in_quads(int i) { return ivec2(LANE / 4 + 8 * (i / 4), 2 * (LANE % 4) + i % 2 + 8 * (i / 2 % 2)); }

int reads(LEFT m) { return 8; }
int reads(RIGHT m) { return 8; }
int reads(SUMS m) { return 8; }
ivec2 place(LEFT m, int i) { return place_in_quads(i); }
ivec2 place(RIGHT m, int i) { return place_in_quads(i).yx; }
ivec2 place(SUMS m, int i) { return place_in_quads(i); }
int width(LEFT m) { return 8; }
int width(RIGHT m) { return 8; }
int width(SUMS m) { return 4; }

void take(inout LEFT m, int i, uvec4 vector, int at) { m[i] = unpackFloat2x16(vector[at / 2])[at % 2]; }
void take(inout RIGHT m, int i, uvec4 vector, int at) { m[i] = unpackFloat2x16(vector[at / 2])[at % 2]; }
void take(inout SUMS m, int i, uvec4 vector, int at) { m[i] = uintBitsToFloat(vector[at]); }
float sum_at(SUMS m, int i) { return m[i]; }

SUMS sums_of(float x) { return float[8](x, x, x, x, x, x, x, x); }
SUMS times(SUMS a, SUMS b) {
    [[unroll]] for (int i = 0; i < 8; ++i) a[i] *= b[i];
    return a;
}

#define PAIR_OF(m, i) packFloat2x16(f16vec2(m[i], m[i + 1]))
#define WORDS_OF(m) uvec4(PAIR_OF(m, 0), PAIR_OF(m, 2), PAIR_OF(m, 4), PAIR_OF(m, 6))
#if IN_BF16
#define multiply_pieces multiply_add
vec4 four_of(uvec2 words) { return uintBitsToFloat(uvec4(words << 16, words & 0xffff0000u).xzyw); }
#else
vec4 four_of(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
#endif

// The invocations of a quad have the whole of K between them, in the same order for both factors.
SUMS multiply_add(LEFT left, RIGHT right, SUMS sums) {
    uvec4 rows[4];
    passed[gl_LocalInvocationIndex] = WORDS_OF(left);
    barrier();
    [[unroll]] for (int k = 0; k < 4; ++k) rows[k] = passed[gl_LocalInvocationIndex / 4 * 4 + k];
    barrier();
    passed[gl_LocalInvocationIndex] = WORDS_OF(right);
    barrier();
    [[unroll]] for (int j = 0; j < 2; ++j) {
        [[unroll]] for (int k = 0; k < 4; ++k) {
            uvec4 columns = passed[SUBGROUP_ID * SUBGROUP + 4 * (2 * (LANE % 4) + j) + k];
            sums[j] += dot(four_of(rows[k].xy), four_of(columns.xy));
            sums[j + 2] += dot(four_of(rows[k].xy), four_of(columns.zw));
            sums[j + 4] += dot(four_of(rows[k].zw), four_of(columns.xy));
            sums[j + 6] += dot(four_of(rows[k].zw), four_of(columns.zw));
        }
    }
    barrier();
    return sums;
}
