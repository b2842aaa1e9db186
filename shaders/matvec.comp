// One row times a layer's weights. A workgroup has SLOTS threads across its columns, each with COLUMNS of them GAP
// apart, and the rest of its threads along the sum. A thread takes a cell, DEPTH deep, at a time.
//   Kept keep(int slot, int cell) starts the reads for void accumulate(slot, cell, kept, row[DEPTH], sums[COLUMNS])
//   Left hold_left(int row, int quad) starts those for uvec4 load_left(row, quad, Left held), which follows the STAGES
//   void store(int row, int n_quad, VALUE total0[WIDTH], Held held), and Held hold(row, n_quad)
#include "grid.glsl"

const int PARTS = THREADS / SLOTS, QUADS = DEPTH / 4, ALL_CELLS = ALL_QUADS / QUADS;
// The row goes through shared memory in rounds, and the next round's reads are in flight during this one's products.
const int CELLS = PARTS * STEPS, ROUNDS = (ALL_CELLS + CELLS - 1) / CELLS;
const int OWN_QUADS = (CELLS * QUADS + THREADS - 1) / THREADS;
const int TILE_QUADS = SLOTS * COLUMNS / 4;
const int JOINED = SUBGROUP > 0 ? max(SUBGROUP / SLOTS, RUN) : 1;  // parts, by shuffles

shared uvec4 staged[min(ROUNDS, 2)][QUADS * PITCH];
shared VALUE partial_sums[PARTS / JOINED][4 * TILE_QUADS];
int thread, row, slot, part;
Left next_left[OWN_QUADS];
Kept next_weights[STEPS];
VALUE sums[COLUMNS];

#if SUBGROUP > 0
#define STAGE(survey, total, combine, board) \
    UNROLL for (int first = 0; first < ALL_QUADS; first += THREADS) { \
        if (first + THREADS <= ALL_QUADS || first + thread < ALL_QUADS) survey(row, first + thread); \
    } \
    [[unroll]] for (uint apart = 1u; apart < SUBGROUP; apart *= 2u) { \
        total = combine(total, subgroupShuffleXor(total, apart)); \
    } \
    if (gl_SubgroupInvocationID == 0u) board[gl_SubgroupID] = total; \
    barrier(); \
    total = board[0]; \
    [[unroll]] for (int group = 1; group < THREADS / SUBGROUP; ++group) total = combine(total, board[group]);
#else
#define STAGE(survey, total, combine, board) \
    for (int quad = thread; quad < ALL_QUADS; quad += THREADS) survey(row, quad); \
    board[thread] = total; \
    barrier(); \
    for (int other = thread + 8; other < THREADS && thread < 8; other += 8) total = combine(total, board[other]); \
    if (thread < 8) board[thread] = total; \
    barrier(); \
    total = board[0]; \
    [[unroll]] for (int other = 1; other < 8; ++other) total = combine(total, board[other]);
#endif

bool has_quad(int own) { return (own + 1) * THREADS <= CELLS * QUADS || own * THREADS + thread < CELLS * QUADS; }
int quad_of(int round, int own) { return min(round * CELLS * QUADS + own * THREADS + thread, ALL_QUADS - 1); }
int cell_of(int round, int step) { return round * CELLS + step * PARTS + part; }

bool has_last_cell(int step) {
    return (ROUNDS - 1) * CELLS + (step + 1) * PARTS <= ALL_CELLS || cell_of(ROUNDS - 1, step) < ALL_CELLS;
}

void fetch_left(int round) {
    EACH(own, OWN_QUADS) if (has_quad(own)) next_left[own] = hold_left(row, quad_of(round, own));
}

void fetch_weights(int round, int step) { next_weights[step] = keep(slot, min(cell_of(round, step), ALL_CELLS - 1)); }

void take_round(int round, bool is_last) {
    EACH(own, OWN_QUADS) {
        int quad = own * THREADS + thread, at = remainder(quad, QUADS) * PITCH + quotient(quad, QUADS);
        if (has_quad(own)) staged[round & 1][at] = load_left(row, quad_of(round, own), next_left[own]);
    }
    Kept weights[STEPS] = next_weights;
    if (!is_last) {
        EACH(step, STEPS) fetch_weights(round + 1, step);
        fetch_left(round + 1);
    }
    barrier();
    EACH(step, STEPS) {
        if (is_last && !has_last_cell(step)) continue;
        VALUE elements[DEPTH];
        EACH(quad, QUADS) {
            VALUE4 four = FROM_BITS(staged[round & 1][quad * PITCH + step * PARTS + part]);
            EACH(lane, 4) elements[4 * quad + lane] = four[lane];
        }
        accumulate(slot, cell_of(round, step), weights[step], elements, sums);
    }
}

void post_sums(int own_slot) {
#if SUBGROUP > 0
    [[unroll]] for (uint apart = 1u; apart < SUBGROUP; apart *= 2u) {
        if (apart >= RUN && apart < RUN * SLOTS) continue;  // those have other columns
        EACH(lane, COLUMNS) sums[lane] += subgroupShuffleXor(sums[lane], apart);
    }
#endif
    if (remainder(part, JOINED) != 0) return;
    EACH(lane, COLUMNS) {
        int column = (quotient(own_slot, GAP) * COLUMNS + lane) * GAP + remainder(own_slot, GAP);
        partial_sums[quotient(part, JOINED)][column] = sums[lane];
    }
}

void main() {
    int group = workgroup_index();
    if (!ONE_ROW && group >= WORKGROUPS) return;
    int tile = ONE_ROW ? group : remainder(group, TILES);
    row = ONE_ROW ? 0 : quotient(group, TILES);
    thread = thread_index();
    int own_slot = remainder(quotient(thread, RUN), SLOTS);
    slot = min(tile * SLOTS + own_slot, ALL_SLOTS - 1);
    part = quotient(thread, RUN * SLOTS) * RUN + remainder(thread, RUN);

    // Everything is asked for at once, so that a small product waits for memory only once.
    fetch_left(0);
    EACH(step, STEPS) fetch_weights(0, step);
    Held held;
    if (thread < TILE_QUADS) held = hold(row, tile * TILE_QUADS + thread);
    STAGES
    EACH(lane, COLUMNS) sums[lane] = VALUE(0);
    [[dont_unroll]] for (int round = 0; round < ROUNDS - 1; ++round) take_round(round, false);
    take_round(ROUNDS - 1, true);

    post_sums(own_slot);
    barrier();
    if (thread >= TILE_QUADS) return;
    VALUE totals[WIDTH];
    EACH(lane, WIDTH) totals[lane] = VALUE(0);
    EACH(other, PARTS / JOINED) EACH(lane, WIDTH) totals[lane] += partial_sums[other][WIDTH * thread + lane];
    store(row, tile * TILE_QUADS + thread, totals, held);
}
