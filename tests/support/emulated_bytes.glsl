// Cooperative matrices of bytes, laid out as in emulated_columns.glsl.
#define DEEP (2 * FRAGMENT_K)
#define PER_VECTOR 16
#define RIGHT int[PART]
#define SUMS int[8]
#include COLUMNS

int byte_at(uvec4 vector, int i) { return bitfieldExtract(int(vector[i / 4]), i % 4 * 8, 8); }

void take(inout RIGHT m, int i, uvec4 vector, int at) { m[i] = byte_at(vector, at); }
float sum_at(SUMS m, int i) { return intBitsToFloat(m[i]); }

SUMS sums_of(int x) { return int[8](x, x, x, x, x, x, x, x); }

SUMS multiply_add(LEFT left, RIGHT right, SUMS sums) {
    for (int k = 0; k < PART; k += 4) {
        uint word = pack32(u8vec4(right[k], right[k + 1], right[k + 2], right[k + 3]));
        for (int part = 0; part < PARTS; ++part) {
            uvec4 four = uvec4(part == 0 ? word : shuffle_xor(word, FRAGMENT_N));
            int first = (MY_TURN % PARTS ^ part) * PART + k;
            for (int i = 0; i < 8; ++i) {
                for (int j = 0; j < 4; ++j) sums[i] += byte_at(left[first / 16 * 8 + i], first % 16 + j) * byte_at(four, j);
            }
        }
    }
    return sums;
}
