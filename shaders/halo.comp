// A stride-1 convolution on tensor cores. A patch of pixels is staged once with its halo, and every tap reads it at
// a shifted offset. A fragment is FRAGMENT_M neighbours in a row of pixels, and serves all the taps above and below.
//   uvec4 load_pixel(int batch, int image, int y, int x, int channel_vector)      zero beyond the last channel
//   WEIGHTS load_weights(int batch, int n_fragment, int k_fragment)
//   void store(int batch, int image, int y, int x, int n_vector, float total0[WIDTH], Held held), and hold
#include "fragments.glsl"
#include "staging.glsl"

const int HEIGHT = TILE_M / FRAGMENT_M;
const int PATCH_WIDTH = FRAGMENT_M + TAPS_X - 1, PIXELS = (HEIGHT + TAPS_Y - 1) * PATCH_WIDTH;
const int COLUMNS = TILE_K / 8, PITCH = COLUMNS | 1;

uvec4 next_patch[SHARE_OF(PIXELS, COLUMNS)];
int image, top, left_edge;

void fetch(int step) {
    FOR_MY_VECTORS(PIXELS, COLUMNS, LEFT_ROWS_FIRST, next_patch[slot] = load_pixel(
        batch, image, top + quotient(row, PATCH_WIDTH), left_edge + remainder(row, PATCH_WIDTH), step * COLUMNS + column))
}

// A slice is one column of taps over one fragment of channels.
void load_slice(out WEIGHTS weights[TAPS_Y][FRAGMENTS_N], int step, int slice) {
    int channels = min((step * GROUPS_K + group_k) * FRAGMENTS_K + slice / TAPS_X, CHANNEL_FRAGMENTS - 1);
    [[unroll]] for (int y = 0; y < TAPS_Y; ++y) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
            weights[y][j] = load_weights(batch, fragment_column(j), (y * TAPS_X + slice % TAPS_X) * CHANNEL_FRAGMENTS + channels);
        }
    }
}

void multiply(WEIGHTS weights[TAPS_Y][FRAGMENTS_N], int step, int slice) {
    int depth = (group_k * FRAGMENTS_K + slice / TAPS_X) * FRAGMENT_K;
    [[unroll]] for (int line = 0; line < FRAGMENTS_M + TAPS_Y - 1; ++line) {
        LEFT pixels;
        int pixel = (group_m * FRAGMENTS_M + line) * PATCH_WIDTH + slice % TAPS_X;
        coopMatLoad(pixels, stage, afresh(step) + pixel * PITCH + depth / 8, PITCH, ROW_MAJOR);
        [[unroll]] for (int y = 0; y < TAPS_Y; ++y) {
            if (line < y || line - y >= FRAGMENTS_M) continue;
            [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
                sums[line - y][j] = coopMatMulAdd(pixels, fragment_of(weights[y][j]), sums[line - y][j]);
            }
        }
    }
}

Held hold_row(int row, int vector) {
    return hold(batch, image, top + quotient(row, FRAGMENT_M), left_edge + remainder(row, FRAGMENT_M), vector);
}

void store_row(int row, int vector, float total0[WIDTH], Held held) {
    store(batch, image, top + quotient(row, FRAGMENT_M), left_edge + remainder(row, FRAGMENT_M), vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    left_edge = remainder(tile_m, TILES_X) * FRAGMENT_M;
    top = remainder(quotient(tile_m, TILES_X), TILES_Y) * HEIGHT;
    image = quotient(tile_m, TILES_X * TILES_Y);
    start_sums();
    if (PREFETCH && first_step < end_step) fetch(first_step);
    [[dont_unroll]] for (int step = first_step; step < end_step; ++step) {
        WEIGHTS weights[SLICES][TAPS_Y][FRAGMENTS_N];  // with two, one arrives while the other is multiplied
        if (!PREFETCH) fetch(step);
        load_slice(weights[0], step, 0);
        if (step > first_step) barrier();
        FOR_MY_VECTORS(PIXELS, COLUMNS, LEFT_ROWS_FIRST, stage[row * PITCH + column] = next_patch[slot])
        if (PREFETCH && step + 1 < end_step) fetch(step + 1);
        barrier();
        [[unroll]] for (int slice = 0; slice < FRAGMENTS_K * TAPS_X; ++slice) {
            int next = slice + SLICES - 1;
            if (next > 0 && next < FRAGMENTS_K * TAPS_X) load_slice(weights[next % SLICES], step, next);
            multiply(weights[slice % SLICES], step, slice);
        }
    }
    finish();
}
