// A convolution with so few weights that a subgroup keeps its own in registers, with every pixel that it needs. Rows of
// matrices lie in quads, so it has no use for shared memory or barriers, and all its reads are in flight at once.
// A quad has two neighbouring columns of outputs, LINES long, and each invocation some neighbouring channels of both.
// A subgroup has FRAGMENTS_N of the output channels of one block. A block JOINS groups that are narrower than a
// fragment, with zeros between their weights.
//   uvec4 load_weights(int tap_y, int tap_x, int deep, int j, int block, int tile, int lane)    four pairs of columns
//   Kept keep(ROW), and void decode(ROW, Kept kept, out uvec2 pixels[ACROSS][DEEP])
//   void store(PLACE, float total0[WIDTH], Held held), Held hold(PLACE), and mat2x4 terms(PLACE, int k)
#include "grid.glsl"
#include "finite.glsl"

const int ROWS = STRIDE_Y * (LINES - 1) + TAPS_Y, ACROSS = STRIDE_X + TAPS_X;

#define EACH_WEIGHT EACH(y, TAPS_Y) EACH(x, TAPS_X) EACH(k, DEEP) EACH(j, FRAGMENTS_N)
#define ROW image, top * STRIDE_Y + row * DILATION_Y, pair, block, quad
#define PLACE image, top + line * DILATION_Y, pair, block, 4 * tile + quad

int image, top, pair, block, tile, quad;
RIGHT weights[TAPS_Y][TAPS_X][DEEP][FRAGMENTS_N];
SUMS sums[LINES][FRAGMENTS_N];

void find_place(int subgroup, int lane) {
    tile = take(subgroup, TILES);
    block = take(subgroup, BLOCKS);
    quad = take(lane, 4);
    int strip = subgroup * 8 + lane;
    pair = take(strip, PAIRS);
    top = take(strip, DILATION_Y);
    top += take(strip, BANDS) * LINES * DILATION_Y;
    image = strip;
}

// The two halves of a word are for neighbouring output channels, which become columns c and c + 8.
RIGHT fragment_of(uvec4 pairs) {
    uvec4 words = uvec4(pairs.xz & 0xffffu | pairs.yw << 16, pairs.xz >> 16 | pairs.yw & 0xffff0000u);
    RIGHT right;
    UNPACK(right, words);
    return right;
}

// A row of pixels serves every line whose window it is in.
void multiply(int row, uvec2 pixels[ACROSS][DEEP]) {
    EACH(x, TAPS_X) EACH(k, DEEP) {
        uvec4 words = uvec4(pixels[x][k], pixels[x + STRIDE_X][k]);
        LEFT left;
        UNPACK(left, words);
        EACH(line, LINES) EACH(j, FRAGMENTS_N) {
            int y = row - line * STRIDE_Y;
            if (y >= 0 && y < TAPS_Y) sums[line][j] = coopMatMulAdd(left, weights[y][x][k][j], sums[line][j]);
        }
    }
}

void finish(int line, float totals[WIDTH], Held held) {
#if JOINS
    // The zeros would pass one group's NaN or infinity on to its neighbours.
    SUM_PLAINLY_UNLESS_FINITE(totals, terms(PLACE, k))
#endif
    store(PLACE, totals, held);
}

// No loop has both a matrix and a guarded access: a driver would unroll it too late, and put its arrays in memory.
void main() {
    int group = workgroup_index(), lane = int(gl_SubgroupInvocationID);
    if (group >= WORKGROUPS) return;
    find_place(group * (THREADS / SUBGROUP) + int(gl_SubgroupID), lane);

    uvec4 pairs[TAPS_Y][TAPS_X][DEEP][FRAGMENTS_N];
    Kept kept[ROWS];
    uvec2 pixels[ROWS][ACROSS][DEEP];
    EACH_WEIGHT pairs[y][x][k][j] = load_weights(y, x, k, j, block, tile, lane);
    EACH(row, ROWS) kept[row] = keep(ROW);
    EACH(row, ROWS) decode(ROW, kept[row], pixels[row]);

    EACH_WEIGHT weights[y][x][k][j] = fragment_of(pairs[y][x][k][j]);
    EACH(line, LINES) EACH(j, FRAGMENTS_N) sums[line][j] = SUMS(0.0);
    EACH(row, ROWS) multiply(row, pixels[row]);

    Held held[LINES];
    float totals[LINES][WIDTH];
    EACH(line, LINES) held[line] = hold(PLACE);
    EACH(line, LINES) EACH(j, FRAGMENTS_N) EACH(i, 8) {
        totals[line][(i / 4 * FRAGMENTS_N + j) * 4 + i % 2 * 2 + i / 2 % 2] = sums[line][j][i];
    }
    EACH(line, LINES) finish(line, totals[line], held[line]);
}
