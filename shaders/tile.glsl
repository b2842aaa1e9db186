// What every contraction shares: which tile a workgroup has, and the way from its sums to the epilogue.
// The sums go through shared memory, where they get their coordinates back, PASS_ROWS rows at a time.
// GROUPS_K parts of the workgroup, and SPLITS workgroups, may each have summed a part of K.
//   void spill(int pass)                  the template writes that pass's sums with spill_index
//   int tile_row(int pass, int row)       which row of the tile that was
//   Held hold_row(int row, int vector)    what the epilogue reads for a row of the tile and a vector of all N
//   void store_row(int row, int vector, VALUE total0[WIDTH], Held held)
// With OWN_TOTALS, the template says how what was spilled makes four columns of a row of a pass:
//   VALUE4 total_at(int row, int quad)
#include "grid.glsl"

const int SPILL_PITCH = TILE_N / 4 + 1;
const int QUADS = WIDTH / 4;
const int VECTORS = TILE_N / WIDTH;

shared uvec4 stage[STAGE_SIZE];  // operands first, sums afterwards
int thread, tile, batch, tile_m, tile_n, first_step, end_step, split;

void spill(int pass);
int tile_row(int pass, int row);
Held hold_row(int row, int vector);
void store_row(int row, int vector, VALUE total0[WIDTH], Held held);

bool find_tile() {
    int group = workgroup_index();
    thread = thread_index();
    split = remainder(group, SPLITS);
    tile = quotient(group, SPLITS);
    tile_n = remainder(tile, TILES_N);
    tile_m = remainder(quotient(tile, TILES_N), TILES_M);
    batch = quotient(quotient(tile, TILES_N), TILES_M);
    first_step = quotient(split * STEPS, SPLITS);
    end_step = quotient((split + 1) * STEPS, SPLITS);
    return group < WORKGROUPS;
}

int spill_index(int part, int row, int column) { return (part * PASS_ROWS + row) * SPILL_PITCH + column / 4; }

#ifdef OWN_TOTALS
VALUE4 total_at(int row, int quad);
#else
VALUE4 total_at(int row, int quad) {
    VALUE4 total = FROM_BITS(stage[spill_index(0, row, 0) + quad]);
    [[unroll]] for (int part = 1; part < GROUPS_K; ++part) total += FROM_BITS(stage[spill_index(part, row, 0) + quad]);
    return total;
}
#endif

void emit(int row, int vector, VALUE4 sums[QUADS], Held held) {
    VALUE values[WIDTH];
    [[unroll]] for (int lane = 0; lane < WIDTH; ++lane) values[lane] = sums[lane / 4][lane % 4];
    store_row(row, tile_n * VECTORS + vector, values, held);
}

// Threads run along whichever axis is contiguous in the output.
// Where a thread keeps its column, this says so plainly, and the driver loads that column's bias only once.
ivec2 place_of(int first, int rows) {
    uint across = STORE_ROWS_FIRST ? rows : VECTORS, item = first + thread;
    uvec2 at = uvec2(item / across, THREADS % across == 0 ? uint(thread) % across : item % across);
    return ivec2(STORE_ROWS_FIRST ? at.yx : at.xy);
}

#if SPLITS > 1
#include "arrival.glsl"

int partial_index(int part, int row, int vector, int quad) {
    return (((tile * SPLITS + part) * QUADS + quad) * TILE_M + row) * VECTORS + vector;
}

// The last workgroup of a tile to arrive adds the parts, always in the same order.
void finish_splits() {
    MEET;
    if (thread == 0) stage[0].x = uint(arrive(tile, SPLITS));
    MEET;
    if (stage[0].x == 0u) return;
    for (int first = 0; first + thread < TILE_M * VECTORS; first += THREADS) {
        ivec2 at = place_of(first, TILE_M);
        Held held = hold_row(at.x, tile_n * VECTORS + at.y);
        VALUE4 sums[QUADS];
        [[unroll]] for (int quad = 0; quad < QUADS; ++quad) {
            sums[quad] = VALUE4(0);
            [[unroll]] for (int part = 0; part < SPLITS; ++part) {
                sums[quad] += FROM_BITS(load_partial(partial_index(part, at.x, at.y, quad)));
            }
        }
        emit(at.x, at.y, sums, held);
    }
}
#endif

const int ITEMS = PASS_ROWS * VECTORS;
Held batch_held[BATCH];

bool is_item(int first) { return ITEMS % (BATCH * THREADS) == 0 || first + thread < ITEMS; }

// A batch's reads all start before its first store, which a driver would not move them past.
void hold_batch(int pass, int first) {
    [[unroll]] for (int slot = 0; slot < BATCH && SPLITS == 1; ++slot) {
        ivec2 at = place_of(first + slot * THREADS, PASS_ROWS);
        if (!is_item(first + slot * THREADS)) at = ivec2(0);
        batch_held[slot] = hold_row(tile_row(pass, at.x), tile_n * VECTORS + at.y);
    }
}

void finish_item(int pass, int first, Held held) {
    ivec2 at = place_of(first, PASS_ROWS);
    VALUE4 sums[QUADS];
    [[unroll]] for (int quad = 0; quad < QUADS; ++quad) {
        sums[quad] = total_at(at.x, at.y * QUADS + quad);
#if SPLITS > 1
        store_partial(partial_index(split, tile_row(pass, at.x), at.y, quad), TO_BITS(sums[quad]));
#endif
    }
#if SPLITS == 1
    emit(tile_row(pass, at.x), at.y, sums, held);
#endif
}

void finish() {
    // Real loops, so that the epilogue's code is not repeated for every pass.
    [[dont_unroll]] for (int pass = 0; pass < TILE_M / PASS_ROWS; ++pass) {
        hold_batch(pass, 0);
        barrier();
        spill(pass);
        barrier();
        [[dont_unroll]] for (int first = 0; first < ITEMS; first += BATCH * THREADS) {
            [[unroll]] for (int slot = 0; slot < BATCH; ++slot) {
                if (is_item(first + slot * THREADS)) finish_item(pass, first + slot * THREADS, batch_held[slot]);
            }
            if (first + BATCH * THREADS < ITEMS) hold_batch(pass, first + BATCH * THREADS);
        }
    }
#if SPLITS > 1
    finish_splits();
#endif
}
