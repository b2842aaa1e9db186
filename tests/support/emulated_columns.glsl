// Cooperative matrices whose elements a kernel may not name, but for those of a right factor that is not shared.
// An invocation has one column of the sums, in every STRIDE-th row, and all of those rows of a left factor.
// It has that column of a right factor too: whole, so that invocations share its elements, or else a part.
// A factor is DEEP elements along the sum, with PER_VECTOR of them in 16 bytes.
#if FRAGMENT_M * FRAGMENT_N != 8 * SUBGROUP
#error an invocation must have eight sums
#endif
#define STRIDE (SUBGROUP / FRAGMENT_N)
#define PARTS (STRIDE / FACTOR_COPIES)
#define PART (DEEP / PARTS)
#define MY_COLUMN int(LANE % FRAGMENT_N)
#define MY_TURN int(LANE / FRAGMENT_N)

#define LEFT uvec4[FRAGMENT_K]

int reads(LEFT m) { return FRAGMENT_K; }
int reads(RIGHT m) { return PART; }
int reads(SUMS m) { return 8; }
ivec2 place(LEFT m, int i) { return ivec2(i % 8 * STRIDE + MY_TURN, i / 8 * PER_VECTOR); }
ivec2 place(RIGHT m, int i) { return ivec2(MY_TURN % PARTS * PART + i, MY_COLUMN); }
ivec2 place(SUMS m, int i) { return ivec2(i * STRIDE + MY_TURN, MY_COLUMN); }
int width(LEFT m) { return PER_VECTOR; }
int width(RIGHT m) { return PER_VECTOR; }
int width(SUMS m) { return 4; }

void take(inout LEFT m, int i, uvec4 vector, int at) { m[i] = vector; }  // row major only
