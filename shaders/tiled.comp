// A contraction in registers, with its factors staged in shared memory. The workgroup is
// THREADS_M × THREADS_N × GROUPS_K threads. Vectors are as in thread_tile.glsl, and zero beyond the end of K.
//   uvec4 load_left(int batch, int m, int k_vector), uvec4 load_right(int batch, int k_word, int n_vector)
//   void store(int batch, int m, int n_vector, VALUE total0[WIDTH], Held held), and Held hold(batch, m, n_vector)
#include "tile.glsl"
#include "staging.glsl"
#include "thread_tile.glsl"
#include "afresh.glsl"

const int LEFT_COLUMNS = TILE_WORDS / 4, LEFT_PITCH = LEFT_COLUMNS | 1;
const int RIGHT_COLUMNS = TILE_N / 4, RIGHT_START = TILE_M * LEFT_PITCH;
const int DEPTH = LEFT_COLUMNS / GROUPS_K;  // vectors of K that a thread takes in a step
const int PASS_SHARE = PASS_ROWS / THREADS_M;

uvec4 next_left[SHARE_OF(TILE_M, LEFT_COLUMNS)];
uvec4 next_right[SHARE_OF(TILE_WORDS, RIGHT_COLUMNS)];
int group_k;

void fetch(int step, int thread) {
    // A thread may have no last vector. What it then keeps from the step before would stay in registers.
    if (!PREFETCH) next_left[next_left.length() - 1] = next_right[next_right.length() - 1] = uvec4(0);
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        next_left[slot] = load_left(batch, tile_m * TILE_M + row, step * LEFT_COLUMNS + column))
    FOR_MY_VECTORS(TILE_WORDS, RIGHT_COLUMNS, RIGHT_ROWS_FIRST,
        next_right[slot] = load_right(batch, step * TILE_WORDS + row, tile_n * RIGHT_COLUMNS + column))
}

void publish(int thread) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        stage[row * LEFT_PITCH + column] = left_words(next_left[slot]))
    FOR_MY_VECTORS(TILE_WORDS, RIGHT_COLUMNS, RIGHT_ROWS_FIRST,
        stage[RIGHT_START + row * RIGHT_COLUMNS + column] = scaled(right_words(next_right[slot])))
}

uvec4 left_at(int i, int k_vector) { return stage[(i * THREADS_M + thread_m) * LEFT_PITCH + k_vector]; }

uvec4 right_at(int k_word, int j) { return stage[RIGHT_START + k_word * RIGHT_COLUMNS + j * THREADS_N + thread_n]; }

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
#if HALF_SUMS
    if (!are_finite(total0)) sum_plainly(batch, tile_m * TILE_M + row, vector, total0);
#endif
    store(batch, tile_m * TILE_M + row, vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    start_sums(thread);
    group_k = remainder(quotient(thread, THREADS_N * THREADS_M), GROUPS_K);
    if (PREFETCH && first_step < end_step) fetch(first_step, thread);
    [[dont_unroll]] for (int step = first_step; step < end_step; ++step) {
        if (!PREFETCH) fetch(step, thread + afresh(step));
        if (step > first_step) barrier();
        publish(thread + afresh(step));
        barrier();
        if (PREFETCH && step + 1 < end_step) fetch(step + 1, thread);
        UNROLL for (int vector = 0; vector < DEPTH; vector += STRIDE) multiply(group_k * DEPTH + vector);
    }
    finish();
}
