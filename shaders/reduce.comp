// SHARE threads take each row, and run through it once for each stage. With SHARE 1 this is a plain loop.
// A thread's vector holds either neighbours in one row, or LANES neighbouring rows.
//   totalN[LANES], and for each stage N: startN(), accumulateN(row, step), combineN(a, b)
//   void store(int row), void store_row(int row, int step)
#include "grid.glsl"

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

#define EXCHANGE(total, combine, board, distance) \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) board[lane * THREADS + thread] = total[lane]; \
    barrier(); \
    [[unroll]] for (int lane = 0; lane < LANES; ++lane) { \
        total[lane] = combine(total[lane], board[lane * THREADS + (thread ^ distance)]); \
    } \
    barrier();

// After the butterfly, every thread of a row holds the same total.
#define STAGE(start, accumulate, total, combine, board) \
    start(); \
    UNROLL for (int step = 0; step < STEPS; ++step) accumulate(row, step * SHARE + sharer); \
    [[unroll]] for (int distance = GAP; distance < GAP * SHARE; distance *= 2) { \
        if (distance < SUBGROUP) { SHUFFLE(total, combine, distance) } else { EXCHANGE(total, combine, board, distance) } \
    }

void main() {
    int group = workgroup_index(), thread = thread_index();
    if (group >= WORKGROUPS) return;
    int sharer = remainder(quotient(thread, GAP), SHARE);
    int row = group * ROWS + (SHARERS_ADJACENT ? quotient(thread, SHARE) : remainder(thread, ROWS));
    STAGES
    if (sharer == 0) store(row);
    UNROLL for (int step = 0; step < STORE_STEPS; ++step) store_row(row, step * SHARE + sharer);
}
