// A workgroup settles a row, a word of 32 positions at a time. A position stands until a kept one excludes it.
//   bool admits(int row, int position), bool excludes(Earlier, Later), and may_exclude, a quick part of it
//   Earlier as_earlier(int row, int position), Later as_later(int row, int position)
//   void store(int row, int position, int total0[1])
#include "grid.glsl"

const int WORDS = (LENGTH + 31) / 32, BATCH = 8;

shared uint standing[WORDS], contested[WORDS];  // the second: those that have rivals
shared uint rivals[LENGTH];  // the earlier positions in a position's own word that would exclude it
shared int kept[LENGTH];
shared Earlier leaders[32];

uint bit_of(int position) { return 1u << (position & 31); }

void find_rivals(int row, int position) {
    Later own = as_later(row, position);
    uint found = 0u;
    for (uint rest = standing[position >> 5] & (bit_of(position) - 1u); rest != 0u; rest &= rest - 1u) {
        int other = findLSB(rest);
        Earlier rival = as_earlier(row, (position & ~31) + other);
        if (may_exclude(rival, own) && excludes(rival, own)) found |= 1u << other;
    }
    rivals[position] = found;
    if (found != 0u) atomicOr(contested[position >> 5], bit_of(position));
}

// The one serial step, which every thread does for itself.
uint settled(int word) {
    uint chosen = standing[word] & ~contested[word];
    for (uint rest = standing[word] & contested[word]; rest != 0u; rest &= rest - 1u) {
        int next = findLSB(rest);
        if ((rivals[word * 32 + next] & chosen) == 0u) chosen |= 1u << next;
    }
    return chosen;
}

// The quick tests come first, with no branch between them to hold up their loads.
bool falls(Later own, int leader_count) {
    uint suspects = 0u;
    for (int first = 0; first < leader_count; first += BATCH) {
        [[unroll]] for (int n = 0; n < BATCH; ++n) suspects |= uint(may_exclude(leaders[first + n], own)) << (first + n);
    }
    for (suspects &= ~0u >> (32 - leader_count); suspects != 0u; suspects &= suspects - 1u) {
        if (excludes(leaders[findLSB(suspects)], own)) return true;
    }
    return false;
}

void main() {
    int row = workgroup_index(), thread = thread_index(), count = 0;
    if (row >= WORKGROUPS) return;
    if (thread < WORDS) standing[thread] = contested[thread] = 0u;
    barrier();
    uint mine = 0u;  // bit n: whether position n * THREADS + thread may yet fall
    for (int position = thread; position < LENGTH; position += THREADS) {
        if (!admits(row, position)) continue;
        atomicOr(standing[position >> 5], bit_of(position));
        mine |= 1u << quotient(position, THREADS);
    }
    barrier();
    for (uint rest = mine; rest != 0u; rest &= rest - 1u) find_rivals(row, findLSB(rest) * THREADS + thread);
    barrier();
    for (int word = 0; word < WORDS; ++word) {
        uint chosen = settled(word);
        if (chosen == 0u) continue;
        int added = bitCount(chosen);
        if (thread < 32 && (chosen & bit_of(thread)) != 0u) {
            int slot = bitCount(chosen & (bit_of(thread) - 1u));
            kept[count + slot] = word * 32 + thread;
            leaders[slot] = as_earlier(row, word * 32 + thread);
        }
        count += added;
        barrier();
        for (uint rest = mine; rest != 0u; rest &= rest - 1u) {
            int position = findLSB(rest) * THREADS + thread;
            if (position >> 5 > word) {
                if (!falls(as_later(row, position), added)) continue;
                atomicAnd(standing[position >> 5], ~bit_of(position));
            }
            mine &= ~(1u << findLSB(rest));
        }
        barrier();
    }
    for (int position = thread; position < LENGTH; position += THREADS) {
        store(row, position, int[1](position < count ? kept[position] : -1));
    }
}
