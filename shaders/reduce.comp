// SHARE threads take each row, and run through it once for each stage. With SHARE 1 this is a plain loop.
// A thread's vector holds either neighbours in one row, or LANES neighbouring rows.
//   totalN[LANES], and for each stage N: startN(), accumulateN(row, step), combineN(a, b)
//   void store(int row), void store_row(int row, int step, Held held), Held hold(int row, int step)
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

// At the end, every thread of a row holds the same total.
#define STAGE(number, start, accumulate, total, combine, board) \
    start(); \
    UNROLL for (int step = 0; step < STEPS; ++step) accumulate(row, step * SHARE + sharer + afresh(number + 1)); \
    [[unroll]] for (int distance = GAP; distance < APART; distance *= 2) { \
        if (distance < SUBGROUP) { SHUFFLE(total, combine, distance) } else { EXCHANGE(total, combine, board, distance) } \
    } \
    if (APART < SPAN) { COLLECT(total, combine, board) }

void main() {
    int group = workgroup_index(), thread = thread_index();
    if (group >= WORKGROUPS) return;
    int sharer = remainder(quotient(thread, GAP), SHARE);
    int row = group * ROWS + (SHARERS_ADJACENT ? quotient(thread, SHARE) : remainder(thread, ROWS));
    // A short row's scale and bias are on their way while it is summed.
    Held held[max(HELD_STEPS, 1)];
    [[unroll]] for (int step = 0; step < HELD_STEPS; ++step) held[step] = hold(row, step * SHARE + sharer);
    STAGES
    if (sharer == 0) store(row);
    [[unroll]] for (int step = 0; step < HELD_STEPS; ++step) store_row(row, step * SHARE + sharer, held[step]);
    UNROLL for (int step = HELD_STEPS; step < STORE_STEPS; ++step) {
        store_row(row, step * SHARE + sharer, hold(row, step * SHARE + sharer));
    }
}
