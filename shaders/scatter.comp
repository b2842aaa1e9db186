// A Scatter whose elements are too wide for the device's atomics. A workgroup has SHARE updates, which can collide
// with no others, and takes THREADS at a time. Of those with one address, the first thread applies them all.
//   int address_of(int position)      negative if the update is dropped
//   VALUE update_of(int position), VALUE combine(VALUE a, VALUE b)
//   uvec2 updated(uvec2 words, VALUE total), uint swap(int word, uint expected, uint value)
#include "grid.glsl"

shared int addresses[THREADS];
shared VALUE updates[THREADS];

// No other thread has this element now. Swapping zero for zero is a read that no cache can leave stale.
void apply(int address, VALUE total) {
    uvec2 before = uvec2(swap(2 * address, 0u, 0u), swap(2 * address + 1, 0u, 0u)), after = updated(before, total);
    swap(2 * address, before.x, after.x);
    swap(2 * address + 1, before.y, after.y);
}

void main() {
    int group = workgroup_index(), thread = thread_index();
    if (group >= WORKGROUPS) return;
    int start = group * SHARE, count = min(SHARE, POSITIONS - start);
    [[dont_unroll]] for (int first = 0; first < count; first += THREADS) {
        int position = start + min(first + thread, count - 1);
        int address = first + thread < count ? address_of(position) : -1;
        VALUE total = update_of(position);
        addresses[thread] = address;
        updates[thread] = total;
        barrier();
        bool leads = address >= 0;
        [[unroll]] for (int other = 0; other < THREADS; ++other) {
            bool meets = addresses[other] == address && other != thread;
            leads = leads && !(meets && other < thread);
            if (meets) total = combine(total, updates[other]);
        }
        if (leads) apply(address, total);
        memoryBarrierBuffer();
        barrier();
    }
}
