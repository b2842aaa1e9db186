// Cooperative matrices of bytes, laid out as in emulated_columns.glsl.
#define STRIDE (SUBGROUP / FRAGMENT_N)
#define PARTS (STRIDE / FACTOR_COPIES)
#define DEEP (2 * FRAGMENT_K)
#define PART (DEEP / PARTS)
#define MY_COLUMN int(LANE % FRAGMENT_N)
#define MY_TURN int(LANE / FRAGMENT_N)

#define LEFT uvec4[FRAGMENT_K]
#define RIGHT int[PART]
#define SUMS int[8]

int byte_at(uvec4 vector, int i) { return bitfieldExtract(int(vector[i / 4]), i % 4 * 8, 8); }

int reads(LEFT m) { return FRAGMENT_K; }
int reads(RIGHT m) { return PART; }
int reads(SUMS m) { return 8; }
ivec2 place(LEFT m, int i) { return ivec2(i % 8 * STRIDE + MY_TURN, i / 8 * 16); }
ivec2 place(RIGHT m, int i) { return ivec2(MY_TURN % PARTS * PART + i, MY_COLUMN); }
ivec2 place(SUMS m, int i) { return ivec2(i * STRIDE + MY_TURN, MY_COLUMN); }
int width(LEFT m) { return 16; }
int width(RIGHT m) { return 16; }
int width(SUMS m) { return 4; }

void take(inout LEFT m, int i, uvec4 vector, int at) { m[i] = vector; }  // row major only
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
