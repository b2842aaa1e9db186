// A running total. SHARE threads cut a row into chunks, total them, scan those totals, and run through again.
//   VALUE load(int row, int position)      the identity beyond the end
//   VALUE combine(VALUE a, VALUE b), void store(int row, int position, VALUE total0[1])
#include "grid.glsl"

shared VALUE board[THREADS];

void main() {
    int group = workgroup_index(), thread = thread_index();
    if (group >= WORKGROUPS) return;
    int sharer = thread % SHARE, row = group * (THREADS / SHARE) + thread / SHARE;
    VALUE total = identity();
    for (int i = 0; i < CHUNK; ++i) total = combine(total, load(row, sharer * CHUNK + i));
    board[thread] = total;
    barrier();
    [[unroll]] for (int distance = 1; distance < SHARE; distance *= 2) {
        if (sharer >= distance) total = combine(board[thread - distance], total);
        barrier();
        board[thread] = total;
        barrier();
    }
    total = sharer > 0 ? board[thread - 1] : identity();
    for (int i = 0; i < CHUNK; ++i) {
        total = combine(total, load(row, sharer * CHUNK + i));
        store(row, sharer * CHUNK + i, VALUE[1](total));
    }
}
