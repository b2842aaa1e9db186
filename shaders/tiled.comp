// A contraction in registers. A thread holds ROWS × 4 * QUADS_N sums, and the workgroup is
// THREADS_M × THREADS_N × GROUPS_K threads. Vectors are four values as bits, and zero beyond the end of K.
//   uvec4 load_left(int batch, int m, int k_vector), uvec4 load_right(int batch, int k, int n_vector)
//   void store(int batch, int m, int n_vector, VALUE total0[WIDTH], Held held), and Held hold(batch, m, n_vector)
#include "tile.glsl"
#include "staging.glsl"

const int LEFT_COLUMNS = TILE_K / 4, LEFT_PITCH = LEFT_COLUMNS | 1;
const int RIGHT_COLUMNS = TILE_N / 4, RIGHT_START = TILE_M * LEFT_PITCH;
const int DEPTH = LEFT_COLUMNS / GROUPS_K;  // vectors of K that a thread takes in a step
const int PASS_SHARE = PASS_ROWS / THREADS_M;

uvec4 next_left[SHARE_OF(TILE_M, LEFT_COLUMNS)];
uvec4 next_right[SHARE_OF(TILE_K, RIGHT_COLUMNS)];
VALUE4 sums[ROWS][QUADS_N];
int thread_m, thread_n, group_k;  // a thread's rows and quads interleave with its neighbours', to spread the banks

void fetch(int step) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        next_left[slot] = load_left(batch, tile_m * TILE_M + row, step * LEFT_COLUMNS + column))
    FOR_MY_VECTORS(TILE_K, RIGHT_COLUMNS, RIGHT_ROWS_FIRST,
        next_right[slot] = load_right(batch, step * TILE_K + row, tile_n * RIGHT_COLUMNS + column))
}

void publish() {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST, stage[row * LEFT_PITCH + column] = next_left[slot])
    FOR_MY_VECTORS(TILE_K, RIGHT_COLUMNS, RIGHT_ROWS_FIRST,
        stage[RIGHT_START + row * RIGHT_COLUMNS + column] = next_right[slot])
}

void multiply(int vector) {
    VALUE4 right[4][QUADS_N];
    [[unroll]] for (int k = 0; k < 4; ++k) {
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) {
            right[k][j] = FROM_BITS(stage[RIGHT_START + (4 * vector + k) * RIGHT_COLUMNS + j * THREADS_N + thread_n]);
        }
    }
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        VALUE4 left = FROM_BITS(stage[(i * THREADS_M + thread_m) * LEFT_PITCH + vector]);
        [[unroll]] for (int k = 0; k < 4; ++k) {
            [[unroll]] for (int j = 0; j < QUADS_N; ++j) sums[i][j] += left[k] * right[k][j];
        }
    }
}

void spill(int pass) {
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        if (i / PASS_SHARE != pass) continue;
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) {
            int row = i % PASS_SHARE * THREADS_M + thread_m;
            stage[spill_index(group_k, row, 4 * (j * THREADS_N + thread_n))] = TO_BITS(sums[i][j]);
        }
    }
}

int tile_row(int pass, int row) { return pass * PASS_ROWS + row; }

Held hold_row(int row, int vector) { return hold(batch, tile_m * TILE_M + row, vector); }

void store_row(int row, int vector, VALUE total0[WIDTH], Held held) {
    store(batch, tile_m * TILE_M + row, vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    thread_n = remainder(thread, THREADS_N);
    thread_m = remainder(quotient(thread, THREADS_N), THREADS_M);
    group_k = remainder(quotient(thread, THREADS_N * THREADS_M), GROUPS_K);
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) sums[i][j] = VALUE4(0);
    }
    if (first_step < end_step) fetch(first_step);
    [[dont_unroll]] for (int step = first_step; step < end_step; ++step) {
        if (step > first_step) barrier();
        publish();
        if (step + 1 < end_step) fetch(step + 1);
        barrier();
        UNROLL for (int vector = 0; vector < DEPTH; ++vector) multiply(group_k * DEPTH + vector);
    }
    finish();
}
