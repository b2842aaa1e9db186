// SHARE threads take each row, and run through it once for each stage. With SHARE 1 this is a plain loop.
// A thread's vector holds either neighbours in one row, or LANES neighbouring rows.
//   totalN[LANES], and for each stage N: startN(), accumulateN(row, step, kept), combineN(a, b)
//   int steps_in(int row), void store(int row, Kept kept), void store_row(int row, int step, Kept kept, Held held)
//   Kept keep(int row, int step): what all passes read; Held hold(int row, int step): what the store reads besides
#include "grid.glsl"
#include "afresh.glsl"

const int ROWS = THREADS / SHARE;
const int GAP = SHARERS_ADJACENT ? 1 : ROWS;  // between the threads of one row

#if SUBGROUP > 0
#define SHUFFLE(total, combine, distance) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) { \
        total[lane] = combine(total[lane], subgroupShuffleXor(total[lane], uint(distance))); \
    }
#else
#define SHUFFLE(total, combine, distance)
#endif

#define POST(total, board) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) board[lane * THREADS + thread] = total[lane]; \
    barrier();

#define EXCHANGE(total, combine, board, distance) \
    POST(total, board) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) { \
        total[lane] = combine(total[lane], board[lane * THREADS + (thread ^ distance)]); \
    } \
    barrier();

// The last few parts of a row are read by all its threads, for one barrier in all.
const int SPAN = GAP * SHARE, APART = min(max(max(GAP, SUBGROUP), SPAN / 8), SPAN);
#define COLLECT(total, combine, board) \
    POST(total, board) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) { \
        int first = lane * THREADS + (thread & ~(SPAN - APART)); \
        total[lane] = board[first]; \
        [[unroll]] for (int part = APART; part < SPAN; part += APART) total[lane] = combine(total[lane], board[first + part]); \
    }

// With several rows to a thread, each row's parts are added up once, by one thread. The spare lane spreads the banks.
const int PITCH = (LANES + 1) * ROWS;
#define TABULATE(total, combine, board) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) board[sharer * PITCH + lane * ROWS + own] = total[lane]; \
    barrier(); \
    for (int column = thread; column < LANES * ROWS; column += THREADS) { \
        total[0] = board[column]; \
        [[unroll]] for (int part = 1; part < SHARE; ++part) total[0] = combine(total[0], board[part * PITCH + column]); \
        board[column] = total[0]; \
    } \
    barrier(); \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) total[lane] = board[lane * ROWS + own];

#if TABULATES
#define JOIN TABULATE
#else
// Two loops: in one that holds a barrier too, a driver tests the subgroup's convergence before every shuffle.
#define JOIN(total, combine, board) \
    [[unroll]] for (int distance = GAP; distance < min(SUBGROUP, APART); distance *= 2) { \
        SHUFFLE(total, combine, distance) \
    } \
    [[unroll]] for (int distance = max(GAP, SUBGROUP); distance < APART; distance *= 2) { \
        EXCHANGE(total, combine, board, distance) \
    } \
    if (APART < SPAN) { COLLECT(total, combine, board) }
#endif

#define KEPT(step) kept[KEPT_STEPS > 0 ? step : 0]  // empty unless the row fits in registers

// At the end, every thread of a row holds the same total.
#define STAGE(number, start, accumulate, total, combine, board) \
    start(); \
    UNROLL for (int step = 0; step < steps; ++step) accumulate(row, step * SHARE + sharer + afresh(number + 1), KEPT(step)); \
    JOIN(total, combine, board)

void main() {
    int group = workgroup_index(), thread = thread_index();
    if (group >= WORKGROUPS) return;
    // The cache holds the end of what the last kernel wrote, and will hold the start for the next to read.
    if (BACKWARDS) group = WORKGROUPS - 1 - group;
    int sharer = remainder(quotient(thread, GAP), SHARE);
    int own = SHARERS_ADJACENT ? quotient(thread, SHARE) : remainder(thread, ROWS), row = group * ROWS + own;
    int steps = steps_in(row);
    Kept kept[max(KEPT_STEPS, 1)];
    UNROLL for (int step = 0; step < max(KEPT_STEPS, 1); ++step) kept[step] = keep(row, step * SHARE + sharer);
    // A short row's scale and bias are on their way while it is summed.
    Held held[max(HELD_STEPS, 1)];
    [[unroll]] for (int step = 0; step < HELD_STEPS; ++step) held[step] = hold(row, step * SHARE + sharer);
    STAGES
    if (sharer == 0) store(row, kept[0]);
    [[unroll]] for (int step = 0; step < HELD_STEPS; ++step) store_row(row, step * SHARE + sharer, KEPT(step), held[step]);
    UNROLL for (int step = HELD_STEPS; step < STORE_STEPS; ++step) {
        store_row(row, step * SHARE + sharer, KEPT(step), hold(row, step * SHARE + sharer));
    }
}
