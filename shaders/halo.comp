// A convolution on tensor cores. A patch of pixels is staged once with its halo, and each tap reads it at its own
// offset. A left fragment is a line: FRAGMENT_M neighbours in a row of the patch. It serves a whole run of taps, which
// lie one below another. Taps that do not slide within a patch make PLANES, whose channels the steps take in turn.
//   VECTOR load_pixel(int batch, int strip, int plane, int pixel, int channel_vector)   zero beyond the last channel
//   int tap_number(int plane, int y, int x)   among the weights' taps
//   bool may_see(int strip, int plane)        if SKIPS: false if that patch is all padding
//   WEIGHTS load_weights(int batch, int n_fragment, int k_fragment)
//   void store(int batch, int strip, int row, int n_vector, VALUE total0[WIDTH], Held held), and hold
//   if SUMS_AGAIN: mat2x4 terms(int batch, int strip, int row, int n_vector, int k)
#include "fragments.glsl"
#include "staging.glsl"

const int COLUMNS = TILE_K / 8, PITCH = PIECES * COLUMNS | 1;
const int PLANE_STEPS = STEPS / PLANES;
const int TURNS = FRAGMENTS_K * RUNS;  // of a step. A turn is one run over one fragment of channels
const int COLUMN_RUNS = RUNS / TAPS_X;

// Plain arithmetic, and no tables: a driver that cannot settle these as it unrolls leaves the sums in memory.
#define TAP_X(turn) ((turn) % RUNS / COLUMN_RUNS)
#define TAP_Y(turn, y) (((turn) % COLUMN_RUNS / STRIDE_Y * RUN + (y)) * STRIDE_Y + (turn) % COLUMN_RUNS % STRIDE_Y)
#define HAS_TAP(turn, y) (RUN * COLUMN_RUNS == TAPS_Y || TAP_Y(turn, y) < TAPS_Y)  // a column's last runs may be short
#define OFFSET(tap, STRIDE, PHASE_SIZE) ((tap) % STRIDE * PHASE_SIZE + (tap) / STRIDE)

#if SKIPS
uint seen_planes;

int seen_step(int number) {
    uint planes = seen_planes;
    for (int before = quotient(number, PLANE_STEPS); before > 0; --before) planes &= planes - 1u;
    return planes == 0u ? STEPS : findLSB(planes) * PLANE_STEPS + remainder(number, PLANE_STEPS);
}

// The workgroups of a tile share out only the steps of the planes that it sees.
void find_steps() {
    seen_planes = 0u;
    [[unroll]] for (int plane = 0; plane < PLANES; ++plane) seen_planes |= uint(may_see(tile_m, plane)) << plane;
    int steps = bitCount(seen_planes) * PLANE_STEPS;
    first_step = seen_step(quotient(split * steps, SPLITS));
    end_step = seen_step(quotient((split + 1) * steps, SPLITS));
}

int step_after(int step) {
    uint planes = seen_planes >> quotient(step + 1, PLANE_STEPS);
    return planes == 0u ? STEPS : step + 1 + findLSB(planes) * PLANE_STEPS;
}
#else
void find_steps() {}
int step_after(int step) { return step + 1; }
#endif

int plane_of(int step) { return PLANES == 1 ? 0 : quotient(step, PLANE_STEPS); }
int within_plane(int step) { return step - plane_of(step) * PLANE_STEPS; }

VECTOR next_patch[SHARE_OF(PIXELS, COLUMNS)];

void fetch(int step) {
    FOR_MY_VECTORS(PIXELS, COLUMNS, LEFT_ROWS_FIRST,
        next_patch[slot] = load_pixel(batch, tile_m, plane_of(step), row, within_plane(step) * COLUMNS + column))
}

void publish() {
    FOR_MY_VECTORS(PIXELS, COLUMNS, LEFT_ROWS_FIRST, stage_vector(row * PITCH + column, COLUMNS, next_patch[slot]))
}

void fetch_weights(out WEIGHTS weights[RUN][FRAGMENTS_N], int step, int turn) {
    int channels = min((within_plane(step) * GROUPS_K + group_k) * FRAGMENTS_K + turn / RUNS, CHANNEL_FRAGMENTS - 1);
    [[unroll]] for (int y = 0; y < RUN; ++y) {
        int tap = tap_number(plane_of(step), min(TAP_Y(turn, y), TAPS_Y - 1), TAP_X(turn));
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
            weights[y][j] = load_weights(batch, fragment_column(j), tap * CHANNEL_FRAGMENTS + channels);
        }
    }
}

void multiply(WEIGHTS weights[RUN][FRAGMENTS_N], int step, int turn) {
    int depth = (group_k * FRAGMENTS_K + turn / RUNS) * FRAGMENT_K;
    int top = group_m * FRAGMENTS_M + OFFSET(TAP_Y(turn, 0), STRIDE_Y, PHASE_ROWS);
    int first = top * PATCH_WIDTH + OFFSET(TAP_X(turn), STRIDE_X, PHASE_COLUMNS);
    RIGHT right[RUN * FRAGMENTS_N][PIECES];
    [[unroll]] for (int i = 0; i < RUN * FRAGMENTS_N; ++i) {
        unpack_weights(weights[i / FRAGMENTS_N][i % FRAGMENTS_N], right[i]);
    }
    [[unroll]] for (int line = 0; line < FRAGMENTS_M + RUN - 1; ++line) {
        LEFT left[PIECES];
        // A line that only a missing tap would read may lie beyond the patch.
        int pixel = HAS_TAP(turn, max(line - FRAGMENTS_M + 1, 0)) ? first + line * PATCH_WIDTH : 0;
        READ_STAGED(left, afresh(step) + pixel * PITCH + depth / 8, COLUMNS, PITCH, ROW_MAJOR)
#if RUN == 1  // With a branch, a driver does not unroll products in pieces, and leaves their sums in memory.
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) sums[line][j] = add_product(sums[line][j], left, right[j]);
#else
        [[unroll]] for (int y = 0; y < RUN; ++y) {
            if (line < y || line - y >= FRAGMENTS_M || !HAS_TAP(turn, y)) continue;
            [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
                sums[line - y][j] = add_product(sums[line - y][j], left, right[y * FRAGMENTS_N + j]);
            }
        }
#endif
    }
}

Held hold_row(int row, int vector) { return hold(batch, tile_m, row, vector); }

void store_row(int row, int vector, VALUE total0[WIDTH], Held held) {
#if SUMS_AGAIN
    SUM_PLAINLY_UNLESS_FINITE(total0, terms(batch, tile_m, row, vector, k))
#endif
    store(batch, tile_m, row, vector, total0, held);
}

// Weights are fetched a turn before their own, if there is room AHEAD. Plain words may even wait from one step into
// the next, but to carry a matrix round a loop, a driver may give each of its halves a register.
WEIGHTS next_weights[RUN][FRAGMENTS_N];

void take_turn(int step, int next_step, int turn) {
    if (turn == 0 ? !CARRIES : !AHEAD) fetch_weights(next_weights, step, turn);
#if SWIZZLED
    WEIGHTS weights[RUN][FRAGMENTS_N] = next_weights;
#else  // In one driver, a copy of a whole array of matrices goes on changing with the original.
    WEIGHTS weights[RUN][FRAGMENTS_N];
    [[unroll]] for (int y = 0; y < RUN; ++y) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) weights[y][j] = next_weights[y][j];
    }
#endif
    if (AHEAD) fetch_weights(next_weights, turn + 1 < TURNS ? step : next_step, (turn + 1) % TURNS);
    multiply(weights, step, turn);
}

#if PIECES == 1
// The last step fetches its own patch again, since a branch would keep the driver from fetching between the products.
void take_steps() {
    publish();
    barrier();
    [[dont_unroll]] for (int step = first_step; ; step = step_after(step)) {
        int next_step = step_after(step);
        if (PREFETCH) fetch(next_step < end_step ? next_step : step);
        [[unroll]] for (int turn = 0; turn < TURNS; ++turn) take_turn(step, next_step, turn);
        if (next_step >= end_step) break;
        if (!PREFETCH) fetch(next_step);
        barrier();
        publish();
        barrier();
    }
}
#else
// A turn in pieces is long enough for a real loop. A driver has given wrong sums for pieces in a loop like the above.
void take_steps() {
    [[dont_unroll]] for (int step = first_step; step < end_step; step = step_after(step)) {
        int next_step = step_after(step);
        if (step > first_step) barrier();
        publish();
        if (next_step < end_step) fetch(next_step);
        barrier();
        [[dont_unroll]] for (int turn = 0; turn < TURNS; ++turn) take_turn(step, next_step, turn);
    }
}
#endif

void main() {
    if (!find_tile()) return;
    find_steps();
    start_sums();
    if (first_step < end_step) {
        fetch(first_step);
        if (CARRIES) fetch_weights(next_weights, first_step, 0);
        take_steps();
    }
    finish();
}
