// A contraction on tensor cores. Vectors are eight elements or pairs of bytes, and zero beyond the end of K.
//   Left hold_left(int batch, int m, int k_vector) starts the reads that VECTOR load_left(..., Left held) uses
//   if PACKED:   WEIGHTS load_weights(int batch, int n_fragment, int k_fragment)
//   otherwise:   VECTOR load_right(int batch, int n, int k_vector), or (batch, k, n_vector) if RIGHT_ALONG_N
//   void store(int batch, int m, int n_vector, VALUE total0[WIDTH], Held held), and Held hold(batch, m, n_vector)
//   if SUMS_AGAIN: mat2x4 terms(int batch, int m, int n_vector, int k)
#include "fragments.glsl"
#include "staging.glsl"

// An odd pitch keeps the rows of a fragment in different banks.
const int LEFT_COLUMNS = TILE_K / 8, LEFT_PITCH = PIECES * LEFT_COLUMNS | 1;
const int RIGHT_ROWS = RIGHT_ALONG_N ? TILE_K : TILE_N;
const int RIGHT_COLUMNS = (RIGHT_ALONG_N ? TILE_N : TILE_K) / 8, RIGHT_PITCH = PIECES * RIGHT_COLUMNS | 1;
const int RIGHT_START = TILE_M * LEFT_PITCH;
const int BUFFER_SIZE = RIGHT_START + (PACKED == 1 ? 0 : RIGHT_ROWS * RIGHT_PITCH);

// The loads of AHEAD steps are in flight at once, each step's in its own turn of these rings.
Left next_left[AHEAD][SHARE_OF(TILE_M, LEFT_COLUMNS)];
#if PACKED
WEIGHTS next_weights[AHEAD][FRAGMENTS_K][FRAGMENTS_N];
#if CARRIES
WEIGHTS weights[FRAGMENTS_K][FRAGMENTS_N];
#else
RIGHT weights[FRAGMENTS_K][FRAGMENTS_N][PIECES];
#endif

void fetch_weights(out WEIGHTS fetched[FRAGMENTS_K][FRAGMENTS_N], int step) {
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        int depth = (step * GROUPS_K + group_k) * FRAGMENTS_K + k;
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) fetched[k][j] = load_weights(batch, fragment_column(j), depth);
    }
}
#else
VECTOR next_right[AHEAD][SHARE_OF(RIGHT_ROWS, RIGHT_COLUMNS)];
#endif

#define LEFT_PLACE batch, tile_m * TILE_M + row, step * LEFT_COLUMNS + column

void fetch(int turn, int step) {
    if (CARRIES == 1 && step >= end_step) return;
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST, next_left[turn][slot] = hold_left(LEFT_PLACE))
#if SWIZZLED
    fetch_weights(next_weights[turn], step);
#elif !PACKED
    ivec2 corner = RIGHT_ALONG_N ? ivec2(step, tile_n) : ivec2(tile_n, step);
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        next_right[turn][slot] = load_right(batch, corner.x * RIGHT_ROWS + row, corner.y * RIGHT_COLUMNS + column))
#endif
}

void publish(int turn, int step, int base) {
    FOR_MY_VECTORS(TILE_M, LEFT_COLUMNS, LEFT_ROWS_FIRST,
        stage_vector(base + row * LEFT_PITCH + column, LEFT_COLUMNS, load_left(LEFT_PLACE, next_left[turn][slot])))
#if SWIZZLED && CARRIES
    weights = next_weights[turn];
#elif SWIZZLED
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) unpack_weights(next_weights[turn][k][j], weights[k][j]);
    }
#elif !PACKED
    FOR_MY_VECTORS(RIGHT_ROWS, RIGHT_COLUMNS, false,
        stage_vector(base + RIGHT_START + row * RIGHT_PITCH + column, RIGHT_COLUMNS, next_right[turn][slot]))
#endif
}

void multiply(int base, int k) {
    int depth = (group_k * FRAGMENTS_K + k) * FRAGMENT_K;
    RIGHT right[FRAGMENTS_N][PIECES];
    [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
#if PACKED && CARRIES
        unpack_weights(weights[k][j], right[j]);
#elif PACKED
        right[j] = weights[k][j];
#else
        int column = (group_n * FRAGMENTS_N + j) * FRAGMENT_N;
        int at = RIGHT_ALONG_N ? depth * RIGHT_PITCH + column / 8 : column * RIGHT_PITCH + depth / 8;
        READ_STAGED(right[j], base + RIGHT_START + at, RIGHT_COLUMNS, RIGHT_PITCH,
            RIGHT_ALONG_N ? ROW_MAJOR : COLUMN_MAJOR)
#endif
    }
    [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
        LEFT left[PIECES];
        int row = (group_m * FRAGMENTS_M + i) * FRAGMENT_M;
        READ_STAGED(left, base + row * LEFT_PITCH + depth / 8, LEFT_COLUMNS, LEFT_PITCH, ROW_MAJOR)
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) sums[i][j] = add_product(sums[i][j], left, right[j]);
    }
}

int base_of(int step) { return (step & (BUFFERS - 1)) * BUFFER_SIZE + afresh(step); }

#if CARRIES
void take_step(int turn, int step) {
    int base = base_of(step);
    if (BUFFERS == 1 && step > first_step) barrier();
    publish(turn, step, base);
    fetch(turn, step + AHEAD);
#if PACKED && !SWIZZLED
    // Not ahead: to carry a matrix round a loop, a driver may give each of its halves a register.
    fetch_weights(weights, step);
#endif
    barrier();
    [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) multiply(base, k);
}

void sum_steps() {
    [[unroll]] for (int turn = 0; turn < AHEAD; ++turn) fetch(turn, first_step + turn);
    // Written out, because a driver does not unroll a loop that holds a barrier.
    [[dont_unroll]] for (int step = first_step; step < end_step; step += AHEAD) {
        take_step(0, step);
#if AHEAD == 2
        if (step + 1 >= end_step) break;
        take_step(1, step + 1);
#endif
    }
}
#else
// A driver copies what a loop carries at the loop's end, and so waits for it there. Here a step makes the next one's
// loads and puts them in place itself. The last step loads its own again, since a branch would keep the driver from
// working out addresses between the products.
void sum_steps() {
    fetch(0, first_step);
    publish(0, first_step, base_of(first_step));
    barrier();
    [[dont_unroll]] for (int step = first_step; ; ++step) {
        fetch(0, min(step + 1, end_step - 1));
        [[unroll]] for (int k = 0; k < FRAGMENTS_K; ++k) multiply(base_of(step), k);
        if (step + 1 >= end_step) break;
        if (BUFFERS == 1) barrier();
        publish(0, step + 1, base_of(step + 1));
        barrier();
    }
}
#endif

Held hold_row(int row, int vector) { return hold(batch, tile_m * TILE_M + row, vector); }

void store_row(int row, int vector, VALUE total0[WIDTH], Held held) {
#if SUMS_AGAIN
    SUM_PLAINLY_UNLESS_FINITE(total0, terms(batch, tile_m * TILE_M + row, vector, k))
#endif
    store(batch, tile_m * TILE_M + row, vector, total0, held);
}

void main() {
    if (!find_tile()) return;
    start_sums();
    sum_steps();
    finish();
}
