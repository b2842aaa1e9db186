// A contraction in registers, with no shared memory: each thread reads its own factors, and the cache serves those
// that its THREADS_M × THREADS_N neighbours read too. Vectors are as in thread_tile.glsl, and zero beyond the end of K.
//   uvec4 load_left(int batch, int m, int k_vector), uvec4 load_right(int batch, int k_word, int n_vector)
//   void store(int batch, int m, int n_vector, VALUE total0[WIDTH])
#include "grid.glsl"
#include "thread_tile.glsl"

int batch, tile_m, tile_n;

int row_of(int i) { return (tile_m * ROWS + i) * THREADS_M + thread_m; }

int vector_of(int j) { return (tile_n * QUADS_N + j) * THREADS_N + thread_n; }

uvec4 left_at(int i, int k_vector) { return scaled(left_words(load_left(batch, row_of(i), k_vector))); }

uvec4 right_at(int k_word, int j) { return right_words(load_right(batch, k_word, vector_of(j))); }

void finish(int i, int j) {
    VALUE totals[4] = VALUE[4](sums[i][j].x, sums[i][j].y, sums[i][j].z, sums[i][j].w);
#if HALF_SUMS
    if (!are_finite(totals)) sum_plainly(batch, row_of(i), vector_of(j), totals);
#endif
    store(batch, row_of(i), vector_of(j), totals);
}

void main() {
    int tile = workgroup_index();
    if (tile >= WORKGROUPS) return;
    tile_n = remainder(tile, TILES_N);
    tile_m = remainder(quotient(tile, TILES_N), TILES_M);
    batch = quotient(quotient(tile, TILES_N), TILES_M);
    start_sums(thread_index());
    [[dont_unroll]] for (int step = 0; step < STEPS; ++step) multiply(step * STRIDE);
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) finish(i, j);
    }
}
