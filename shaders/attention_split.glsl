// What the attention kernels for few queries share. A tile is ROWS queries that read the same keys. Its steps of KEYS
// keys are dealt out to PARTS workgroups, and each step's keys to the TEAMS in a workgroup. A team keeps its own peak,
// total and sums for each row. Those of the teams meet on a board, and those of the parts in memory.
// A row has QUADS vectors of four columns. A score is SCORE_SCALE times what `score` leaves.
//   Kept keep(int batch, int row, int key_vector)       what a score reads
//   void score(int batch, int row, int key_vector, inout float total0[], Kept kept)
//   Held hold(int batch, int row, int quad)             what the epilogue reads
//   void store(int batch, int row, int quad, float total0[4], float total1[1], Held held)
#include "grid.glsl"
#include "softmax.glsl"

const int ITEMS = ROWS * QUADS;  // at most one for each thread
const int PITCH = QUADS + 1 | 1;  // a row's sums, and then its peak and total

struct Share {
    float peak, total;
    vec4 sums;
};

shared vec4 board[TEAMS * ROWS * PITCH];
int thread, tile, part, batch, first_row, item_row, item_quad;
Held epilogue;

// The grid does not depend on the number of keys, so a short cache leaves most of it spare.
bool find_part() {
    part = workgroup_index();
    tile = take(part, TILES);
    if (part >= PARTS) return false;
    thread = thread_index();
    batch = remainder(tile, HEADS);
    first_row = quotient(tile, HEADS) * ROWS;
    item_row = remainder(quotient(thread, QUADS), ROWS);
    item_quad = remainder(thread, QUADS);
    epilogue = hold(batch, first_row + item_row, item_quad);
    return true;
}

int place_of(int team, int row) { return (team * ROWS + row) * PITCH; }

void post_sums(int team, int row, int quad, vec4 sums) { board[place_of(team, row) + quad] = sums; }

void post_total(int team, int row, float peak, float total) {
    board[place_of(team, row) + QUADS] = vec4(peak, total, 0.0, 0.0);
}

// The whole's peak is already the highest.
void add_share(inout Share whole, Share share) {
    float factor = weight_of(share.peak, base_of(whole.peak));
    whole.total += factor * share.total;
    whole.sums += factor * share.sums;
}

Share merge_teams(const int count) {
    Share whole = Share(MINUS_INFINITY, 0.0, vec4(0.0));
    EACH(team, count) whole.peak = max(whole.peak, board[place_of(team, item_row) + QUADS].x);
    EACH(team, count) {
        vec4 row = board[place_of(team, item_row) + QUADS];
        add_share(whole, Share(row.x, row.y, board[place_of(team, item_row) + item_quad]));
    }
    return whole;
}

#if MAY_SPLIT
#include "arrival.glsl"

int partial_place(int from) { return ((from * TILES + tile) * ROWS + item_row) * (QUADS + 1); }

void send(Share share) {
    store_partial(partial_place(part) + item_quad, floatBitsToUint(share.sums));
    if (item_quad == 0) store_partial(partial_place(part) + QUADS, floatBitsToUint(vec4(share.peak, share.total, 0, 0)));
}

Share receive(int from) {
    int place = partial_place(min(from, PARTS - 1));
    vec4 row = uintBitsToFloat(load_partial(place + QUADS)), sums = uintBitsToFloat(load_partial(place + item_quad));
    bool exists = from < PARTS;
    return Share(mix(MINUS_INFINITY, row.x, exists), mix(0.0, row.y, exists), mix(vec4(0.0), sums, bvec4(exists)));
}

// READERS threads have each item, and each has RECEIVED parts in flight at once. The order is always the same.
void post_parts(int reader) {
    Share whole = Share(MINUS_INFINITY, 0.0, vec4(0.0));
    [[dont_unroll]] for (int first = reader; first < PARTS; first += READERS * RECEIVED) {
        Share shares[RECEIVED], earlier = whole;
        EACH(n, RECEIVED) shares[n] = receive(first + n * READERS);
        whole = Share(earlier.peak, 0.0, vec4(0.0));
        EACH(n, RECEIVED) whole.peak = max(whole.peak, shares[n].peak);
        add_share(whole, earlier);
        EACH(n, RECEIVED) add_share(whole, shares[n]);
    }
    post_sums(reader, item_row, item_quad, whole.sums);
    if (item_quad == 0) post_total(reader, item_row, whole.peak, whole.total);
}

shared bool is_last;
#endif

// After every team has posted.
void finish() {
    barrier();
    Share whole;
    if (thread < ITEMS) whole = merge_teams(TEAMS);
#if MAY_SPLIT
    if (PARTS > 1) {
        if (thread < ITEMS) send(whole);
        MEET;
        if (thread == 0) is_last = arrive(tile, PARTS);
        MEET;
        if (!is_last) return;
        if (thread < READERS * ITEMS) post_parts(quotient(thread, ITEMS));
        barrier();
        if (thread < ITEMS) whole = merge_teams(READERS);
    }
#endif
    if (thread >= ITEMS) return;
    float results[4];
    EACH(lane, 4) results[lane] = whole.sums[lane] / whole.total;
    store(batch, first_row + item_row, item_quad, results, float[1](whole.total), epilogue);
}
