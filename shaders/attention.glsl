// What the attention kernels for many queries share. A workgroup has QUERIES rows and one of the BANDS of their
// columns. It takes KEYS keys in a step, and keeps a running peak and total for each row.
// A score is SCORE_SCALE times what `score` leaves.
//   void score(int batch, int query, int key_vector, inout float total0[])
//   void store(int batch, int query, int column_vector, float total0[], float total1[1])
// If SKIPS, a mask hides the keys of some steps, which are then taken only if they could change a result.
//   ivec3 visible_keys(int batch, int query)                    the first, the end, and the end of the clear ones
//   float query_size(int batch, int query, int depth_vector)    a sum of magnitudes
//   float ceiling(int batch, int query, float total0[1])        on any other key's score, given the query's size
// Otherwise, a mask that compares indices may still be known to leave some keys alone.
//   ivec2 clear_keys(int batch, int query)                      the first and the end
#include "grid.glsl"
#include "softmax.glsl"
#include "staging.glsl"

// As FOR_MY_VECTORS. Where a thread keeps its column, this says so plainly, and its addresses differ by constants.
#define FOR_STAGED(ROWS, COLUMNS, ROWS_FIRST, work) \
    FOR_MY_VECTORS(ROWS, COLUMNS, ROWS_FIRST, \
        if (!ROWS_FIRST && THREADS % (COLUMNS) == 0) { \
            row = quotient(thread, COLUMNS) + slot * (THREADS / (COLUMNS)); \
            column = remainder(thread, COLUMNS); \
        } \
        work)

int thread, batch, band, first_query;
int first_step, step_count;  // they run on past the last key to the first

// Under a causal mask the last queries take longest. So a cohort of heads starts with those, and ends with short ones.
const int COHORT = SKIPS == 1 ? 32 : 1;

bool find_tile() {
    if (workgroup_index() >= WORKGROUPS) return false;
    int tile = quotient(workgroup_index(), BANDS), within = remainder(tile, COHORT * TILES);
    int first_head = quotient(tile, COHORT * TILES) * COHORT;
    int heads = COHORT == 1 ? 1 : min(COHORT, quotient(WORKGROUPS, BANDS * TILES) - first_head);
    thread = thread_index();
    band = remainder(workgroup_index(), BANDS);
    batch = first_head + remainder(within, heads);
    first_query = (TILES - 1 - quotient(within, heads)) * QUERIES;
    first_step = 0;
    step_count = STEPS;
    return true;
}

int step_at(int turn) {
    int step = first_step + turn;
    return SKIPS == 1 && step >= STEPS ? step - STEPS : step;
}

#if SKIPS
const float NEGLIGIBLE = 128.0;  // this far below the peak, a score's weight is 0

shared int first_visible, end_visible, first_clear, end_clear, doubts;
shared float ceilings[QUERIES];

void choose_steps() {
    if (thread == 0) first_visible = KEY_COUNT - 1, end_visible = first_clear = doubts = 0, end_clear = KEY_COUNT;
    barrier();
    for (int row = thread; row < QUERIES; row += THREADS) {
        ivec3 keys = visible_keys(batch, first_query + row);
        float size = 0.0;
        for (int vector = 0; vector < QUERY_VECTORS; ++vector) size += query_size(batch, first_query + row, vector);
        float most = ceiling(batch, first_query + row, float[1](size));
        ceilings[row] = vk_is_nan(most) ? -MINUS_INFINITY : most;
        atomicMin(first_visible, max(keys.x, 0));
        atomicMax(end_visible, min(keys.y, KEY_COUNT));
        atomicMax(first_clear, keys.x);
        atomicMin(end_clear, keys.z);
    }
    barrier();
    first_step = quotient(first_visible, KEYS);
    step_count = max(quotient(end_visible + KEYS - 1, KEYS) - first_step, 1);
}

// After the visible steps, the template reviews every row, and then the whole workgroup concludes.
bool is_review_due(int turn) { return turn + 1 == step_count && step_count < STEPS; }

bool has_doubt = false;

void review(int row, float peak) {
    has_doubt = any(bvec2(has_doubt, ceilings[row] >= peak * SCORE_SCALE - NEGLIGIBLE));
}

void conclude_review() {
    if (has_doubt) atomicOr(doubts, 1);
    barrier();
    if (doubts != 0) step_count = STEPS;
}
#else
int first_clear, end_clear;

// The bounds move steadily with the query, so the first and the last rows have their extremes.
void choose_steps() {
    ivec2 top = clear_keys(batch, first_query), bottom = clear_keys(batch, first_query + QUERIES - 1);
    first_clear = max(top.x, bottom.x);
    end_clear = min(top.y, bottom.y);
}
#endif

// Whether the mask leaves all of a step's scores alone. What `score` would leave is then CLEAR_SCALE times a product.
bool is_clear(int step) { return step * KEYS >= first_clear && (step + 1) * KEYS <= end_clear; }
