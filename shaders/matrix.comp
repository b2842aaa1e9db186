// A contraction on tensor cores. Vectors are eight halves, and zero beyond the end of K.
//   uvec4 load_left(int batch, int m, int k_vector)
//   if PACKED:   RIGHT load_weights(int batch, int n_fragment, int k_fragment)
//   otherwise:   uvec4 load_right(int batch, int n, int k_vector), or (batch, k, n_vector) if RIGHT_ALONG_N
//   void store(int batch, int m, int n_vector, float total0[WIDTH])
#include "fragments.glsl"
#include "staging.glsl"

// An odd pitch keeps the rows of a fragment in different banks.
const int LEFT_COLUMNS = TILE_K / 8, LEFT_PITCH = LEFT_COLUMNS | 1;
const int RIGHT_ROWS = RIGHT_ALONG_N ? TILE_K : TILE_N;
const int RIGHT_COLUMNS = (RIGHT_ALONG_N ? TILE_N : TILE_K) / 8, RIGHT_PITCH = RIGHT_COLUMNS | 1;
const int RIGHT_START = TILE_M * LEFT_PITCH;
const int BUFFER_SIZE = RIGHT_START + (PACKED == 1 ? 0 : RIGHT_ROWS * RIGHT_PITCH);

uvec4 next_left[SHARE_OF(TILE_M, LEFT_COLUMNS)];
RIGHT right[FRAGMENTS_K][FRAGMENTS_N];
#if PACKED
RIGHT next_right[FRAGMENTS_K][FRAGMENTS_N];
#else
uvec4 next_right[SHARE_OF(RIGHT_ROWS, RIGHT_COLUMNS)];
#endif

void fetch(int step) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        next_left[slot] = load_left(batch, tile_m * TILE_M + row, step * LEFT_COLUMNS + column))
#if PACKED
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
            next_right[k][j] = load_weights(batch, fragment_column(j), (step * GROUPS_K + group_k) * FRAGMENTS_K + k);
        }
    }
#else
    ivec2 corner = RIGHT_ALONG_N ? ivec2(step, tile_n) : ivec2(tile_n, step);
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        next_right[slot] = load_right(batch, corner.x * RIGHT_ROWS + row, corner.y * RIGHT_COLUMNS + column))
#endif
}

void publish(int base) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST, stage[base + row * LEFT_PITCH + column] = next_left[slot])
#if PACKED
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) right[k][j] = next_right[k][j];
    }
#else
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        stage[base + RIGHT_START + row * RIGHT_PITCH + column] = next_right[slot])
#endif
}

void multiply(int base) {
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        int depth = (group_k * FRAGMENTS_K + k) * FRAGMENT_K;
#if !PACKED
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
            int column = (group_n * FRAGMENTS_N + j) * FRAGMENT_N;
            int at = RIGHT_ALONG_N ? depth * RIGHT_PITCH + column / 8 : column * RIGHT_PITCH + depth / 8;
            coopMatLoad(right[k][j], stage, base + RIGHT_START + at, RIGHT_PITCH, RIGHT_ALONG_N ? ROW_MAJOR : COLUMN_MAJOR);
        }
#endif
        [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
            LEFT left;
            int row = (group_m * FRAGMENTS_M + i) * FRAGMENT_M;
            coopMatLoad(left, stage, base + row * LEFT_PITCH + depth / 8, LEFT_PITCH, ROW_MAJOR);
            [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) sums[i][j] = coopMatMulAdd(left, right[k][j], sums[i][j]);
        }
    }
}

void store_row(int row, int vector, float total0[WIDTH]) { store(batch, tile_m * TILE_M + row, vector, total0); }

void main() {
    if (!find_tile()) return;
    start_sums();
    if (first_step < end_step) fetch(first_step);
    [[dont_unroll]] for (int step = first_step; step < end_step; ++step) {
        int base = (step & (BUFFERS - 1)) * BUFFER_SIZE;
        if (BUFFERS == 1 && step > first_step) barrier();
        publish(base);
        if (step + 1 < end_step) fetch(step + 1);
        barrier();
        multiply(base);
    }
    finish();
}
