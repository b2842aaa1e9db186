// A window that slides over few channels, in registers. A thread takes a strip of neighbouring outputs, so that each
// element and each weight that it reads serves several of them. The cache serves what the strips above and below share.
// SHARE adjacent threads have the same strip, and each sums its own part of the channels.
//   total0[LANES], start(), accumulate(PLACE, int row, int depth, int tap), store(PLACE)
#include "grid.glsl"

#define PLACE image, y, x, group, column
int image, y, x, group, column, sharer;

// A workgroup has a CHUNK of the channels over many rows, and not all of them over a few.
void find_strip(int position) {
    sharer = take(position, SHARE);
    int channel = take(position, CHUNK);
    if (X_FIRST) x = take(position, STRIPS);
    y = take(position, HEIGHT);
    if (!X_FIRST) x = take(position, STRIPS);
    channel += CHUNK * take(position, CHUNKS);
    column = take(channel, COLUMNS);
    group = channel;
    image = position;
}

void main() {
    int position = workgroup_index() * THREADS + thread_index();
    if (position >= ITEMS) return;
    find_strip(position);
    start();
    [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
        int row = step, tap = take(row, TAP_STEPS), depth = take(row, DEPTH_STEPS);
        accumulate(PLACE, row, depth * SHARE + sharer, tap);
    }
#if SHARE > 1
    [[dont_unroll]] for (uint distance = 1u; distance < SHARE; distance *= 2u) {
        [[unroll]] for (int lane = 0; lane < LANES; ++lane) total0[lane] += subgroupShuffleXor(total0[lane], distance);
    }
#endif
    if (sharer == 0) store(PLACE);
}
