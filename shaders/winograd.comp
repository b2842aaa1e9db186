// A 3×3 window by Winograd's F(2×2, 3×3), in fp32: a square of four outputs takes 16 products a channel, not 36.
// A patch of 4×4 pixels and a filter each become 16 terms on their way into shared memory. A sixteenth of the workgroup
// multiplies each term, and the sums become outputs again on their way out. M counts pixels, a square's four together.
//   uvec4 load_pixel(int batch, int square, int pixel, int channel_vector)        zero beyond the last channel
//   uvec4 load_right(int batch, int tap, int channel, int n_vector)               likewise
//   void store(int batch, int m, int n_vector, float total0[WIDTH], Held held), and Held hold(batch, m, n_vector)
#define OWN_TOTALS
#include "tile.glsl"
#include "thread_tile.glsl"
#include "finite.glsl"

const int SQUARES = TILE_M / 4, DEPTH = TILE_K / 4, COLUMNS = TILE_N / 4;
const int PATCHES = SQUARES * DEPTH, FILTERS = TILE_K * COLUMNS;  // of a step; a thread stages one, or none
const int RIGHT_START = 16 * PATCHES;
const int PASS_SQUARES = PASS_ROWS / 4, PASS_SHARE = PASS_SQUARES / THREADS_M;

uvec4 next[16];
int term;

void fetch(int step) {
    if (thread < PATCHES) {
        int square = tile_m * SQUARES + quotient(thread, DEPTH), channels = step * DEPTH + remainder(thread, DEPTH);
        // SwiftShader runs out of memory compiling so many guarded loads in a row.
        UNROLL for (int pixel = 0; pixel < 16; ++pixel) next[pixel] = load_pixel(batch, square, pixel, channels);
    } else if (thread < PATCHES + FILTERS) {
        int channel = step * TILE_K + quotient(thread - PATCHES, COLUMNS);
        int vector = tile_n * COLUMNS + remainder(thread - PATCHES, COLUMNS);
        [[unroll]] for (int tap = 0; tap < 9; ++tap) next[tap] = load_right(batch, tap, channel, vector);
    }
}

vec4 pixel_at(int pixel) { return uintBitsToFloat(left_words(next[pixel])); }

vec4 weight_at(int tap) { return uintBitsToFloat(right_words(next[tap])); }

// Each of the next three is the transform along one axis.
vec4 pixels_term(int n, vec4 a, vec4 b, vec4 c, vec4 d) {
    return n == 0 ? a - c : n == 1 ? b + c : n == 2 ? c - b : b - d;
}

vec4 weights_term(int n, vec4 a, vec4 b, vec4 c) {
    return n == 0 ? a : n == 3 ? c : 0.5 * (a + c) + (n == 1 ? 0.5 : -0.5) * b;
}

vec4 output_from(int n, vec4 a, vec4 b, vec4 c) { return a + (n == 0 ? 1.0 : -1.0) * (b + c); }  // terms n and on

void publish_patch(int y) {
    vec4 row[4];
    [[unroll]] for (int x = 0; x < 4; ++x) {
        row[x] = pixels_term(y, pixel_at(x), pixel_at(4 + x), pixel_at(8 + x), pixel_at(12 + x));
    }
    [[unroll]] for (int x = 0; x < 4; ++x) {
        stage[(4 * y + x) * PATCHES + thread] = floatBitsToUint(pixels_term(x, row[0], row[1], row[2], row[3]));
    }
}

void publish_filter(int y) {
    vec4 row[3];
    [[unroll]] for (int x = 0; x < 3; ++x) row[x] = weights_term(y, weight_at(x), weight_at(3 + x), weight_at(6 + x));
    [[unroll]] for (int x = 0; x < 4; ++x) {
        vec4 terms = weights_term(x, row[0], row[1], row[2]);
        stage[RIGHT_START + (4 * y + x) * FILTERS + thread - PATCHES] = floatBitsToUint(terms);
    }
}

void publish() {
    if (thread < PATCHES) {
        [[unroll]] for (int y = 0; y < 4; ++y) publish_patch(y);
    } else if (thread < PATCHES + FILTERS) {
        [[unroll]] for (int y = 0; y < 4; ++y) publish_filter(y);
    }
}

uvec4 left_at(int i, int k_vector) { return stage[term * PATCHES + (i * THREADS_M + thread_m) * DEPTH + k_vector]; }

uvec4 right_at(int k_word, int j) {
    return stage[RIGHT_START + term * FILTERS + k_word * COLUMNS + j * THREADS_N + thread_n];
}

int spilled_at(int term, int square, int quad) { return spill_index(0, term * PASS_SQUARES + square, 0) + quad; }

void spill(int pass) {
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        if (i / PASS_SHARE != pass) continue;
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) {
            int square = i % PASS_SHARE * THREADS_M + thread_m;
            stage[spilled_at(term, square, j * THREADS_N + thread_n)] = floatBitsToUint(sums[i][j]);
        }
    }
}

vec4 total_at(int row, int quad) {
    int square = row >> 2, y = row >> 1 & 1, x = row & 1;
    vec4 terms[3][3], lines[3];
    [[unroll]] for (int i = 0; i < 3; ++i) {
        [[unroll]] for (int j = 0; j < 3; ++j) {
            terms[i][j] = uintBitsToFloat(stage[spilled_at(4 * (y + i) + x + j, square, quad)]);
        }
        lines[i] = output_from(x, terms[i][0], terms[i][1], terms[i][2]);
    }
    return output_from(y, lines[0], lines[1], lines[2]);
}

void sum_plainly(int m, int n_vector, out float totals[4]) {
    vec4 total = vec4(0.0);
    [[dont_unroll]] for (int k = 0; k < 9 * STEPS * DEPTH; ++k) {
        int channels = quotient(k, 9), tap = remainder(k, 9);
        int pixel = 4 * (quotient(tap, 3) + (m >> 1 & 1)) + remainder(tap, 3) + (m & 1);
        vec4 left = uintBitsToFloat(left_words(load_pixel(batch, m >> 2, pixel, channels)));
        [[unroll]] for (int lane = 0; lane < 4; ++lane) {
            total += left[lane] * uintBitsToFloat(right_words(load_right(batch, tap, 4 * channels + lane, n_vector)));
        }
    }
    totals = float[4](total.x, total.y, total.z, total.w);
}

int tile_row(int pass, int row) { return pass * PASS_ROWS + row; }

Held hold_row(int row, int vector) { return hold(batch, tile_m * TILE_M + row, vector); }

void store_row(int row, int vector, float total0[WIDTH], Held held) {
    if (!are_finite(total0)) sum_plainly(tile_m * TILE_M + row, vector, total0);
    store(batch, tile_m * TILE_M + row, vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    start_sums(thread);
    term = quotient(thread, THREADS_N * THREADS_M);
    if (first_step < end_step) fetch(first_step);
    [[dont_unroll]] for (int step = first_step; step < end_step; ++step) {
        if (step > first_step) barrier();
        publish();
        barrier();
        if (step + 1 < end_step) fetch(step + 1);
        UNROLL for (int vector = 0; vector < DEPTH; ++vector) multiply(vector);
    }
    finish();
}
