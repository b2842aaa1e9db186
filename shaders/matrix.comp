// A contraction on tensor cores. Vectors are eight halves, and zero beyond the end of K.
//   uvec4 load_left(int batch, int m, int k_vector)
//   if PACKED:   WEIGHTS load_weights(int batch, int n_fragment, int k_fragment)
//   otherwise:   uvec4 load_right(int batch, int n, int k_vector), or (batch, k, n_vector) if RIGHT_ALONG_N
//   void store(int batch, int m, int n_vector, float total0[WIDTH], Held held), and Held hold(batch, m, n_vector)
#include "fragments.glsl"
#include "staging.glsl"

// An odd pitch keeps the rows of a fragment in different banks.
const int LEFT_COLUMNS = TILE_K / 8, LEFT_PITCH = LEFT_COLUMNS | 1;
const int RIGHT_ROWS = RIGHT_ALONG_N ? TILE_K : TILE_N;
const int RIGHT_COLUMNS = (RIGHT_ALONG_N ? TILE_N : TILE_K) / 8, RIGHT_PITCH = RIGHT_COLUMNS | 1;
const int RIGHT_START = TILE_M * LEFT_PITCH;
const int BUFFER_SIZE = RIGHT_START + (PACKED == 1 ? 0 : RIGHT_ROWS * RIGHT_PITCH);

// The loads of AHEAD steps are in flight at once, each step's in its own turn of these rings.
uvec4 next_left[AHEAD][SHARE_OF(TILE_M, LEFT_COLUMNS)];
#if PACKED
WEIGHTS next_weights[AHEAD][FRAGMENTS_K][FRAGMENTS_N], weights[FRAGMENTS_K][FRAGMENTS_N];

void fetch_weights(out WEIGHTS fetched[FRAGMENTS_K][FRAGMENTS_N], int step) {
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        int depth = (step * GROUPS_K + group_k) * FRAGMENTS_K + k;
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) fetched[k][j] = load_weights(batch, fragment_column(j), depth);
    }
}
#else
uvec4 next_right[AHEAD][SHARE_OF(RIGHT_ROWS, RIGHT_COLUMNS)];
#endif

void fetch(int turn, int step) {
    if (step >= end_step) return;
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        next_left[turn][slot] = load_left(batch, tile_m * TILE_M + row, step * LEFT_COLUMNS + column))
#if SWIZZLED
    fetch_weights(next_weights[turn], step);
#elif !PACKED
    ivec2 corner = RIGHT_ALONG_N ? ivec2(step, tile_n) : ivec2(tile_n, step);
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        next_right[turn][slot] = load_right(batch, corner.x * RIGHT_ROWS + row, corner.y * RIGHT_COLUMNS + column))
#endif
}

void publish(int turn, int base) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        stage[base + row * LEFT_PITCH + column] = next_left[turn][slot])
#if SWIZZLED
    weights = next_weights[turn];
#elif !PACKED
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        stage[base + RIGHT_START + row * RIGHT_PITCH + column] = next_right[turn][slot])
#endif
}

void multiply(int base, int k) {
    int depth = (group_k * FRAGMENTS_K + k) * FRAGMENT_K;
    RIGHT right[FRAGMENTS_N];
    [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
#if PACKED
        right[j] = fragment_of(weights[k][j]);
#else
        int column = (group_n * FRAGMENTS_N + j) * FRAGMENT_N;
        int at = RIGHT_ALONG_N ? depth * RIGHT_PITCH + column / 8 : column * RIGHT_PITCH + depth / 8;
        coopMatLoad(right[j], stage, base + RIGHT_START + at, RIGHT_PITCH, RIGHT_ALONG_N ? ROW_MAJOR : COLUMN_MAJOR);
#endif
    }
    [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
        LEFT left;
        int row = (group_m * FRAGMENTS_M + i) * FRAGMENT_M;
        coopMatLoad(left, stage, base + row * LEFT_PITCH + depth / 8, LEFT_PITCH, ROW_MAJOR);
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
    }
}

void take_step(int turn, int step) {
    int base = (step & (BUFFERS - 1)) * BUFFER_SIZE + afresh(step);
    if (BUFFERS == 1 && step > first_step) barrier();
    publish(turn, base);
    fetch(turn, step + AHEAD);
#if PACKED && !SWIZZLED
    // Not ahead: to carry a matrix round a loop, a driver may give each of its halves a register.
    fetch_weights(weights, step);
#endif
    barrier();
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) multiply(base, k);
}

Held hold_row(int row, int vector) { return hold(batch, tile_m * TILE_M + row, vector); }

void store_row(int row, int vector, VALUE total0[WIDTH], Held held) {
    store(batch, tile_m * TILE_M + row, vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    start_sums();
    [[unroll]] for (int turn = 0; turn < AHEAD; ++turn) fetch(turn, first_step + turn);
    // Written out, because a driver does not unroll a loop that holds a barrier.
    [[dont_unroll]] for (int step = first_step; step < end_step; step += AHEAD) {
        take_step(0, step);
#if AHEAD == 2
        if (step + 1 >= end_step) break;
        take_step(1, step + 1);
#endif
    }
    finish();
}
