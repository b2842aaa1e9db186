// The sums of a tensor-core contraction. A subgroup holds FRAGMENTS_M × FRAGMENTS_N of them, and the workgroup
// is GROUPS_M × GROUPS_N × GROUPS_K subgroups.
#include "tile.glsl"
#include "afresh.glsl"
#include "factors.glsl"

const int PASS_FRAGMENTS = PASS_ROWS / GROUPS_M / FRAGMENT_M;

SUMS sums[FRAGMENTS_M][FRAGMENTS_N];
int group_m, group_n, group_k;

void start_sums() {
    int group = int(gl_SubgroupID);
    group_n = remainder(group, GROUPS_N);
    group_m = remainder(quotient(group, GROUPS_N), GROUPS_M);
    group_k = remainder(quotient(group, GROUPS_N * GROUPS_M), GROUPS_K);
    [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) sums[i][j] = SUMS(0);
    }
}

void spill(int pass) {
    [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
        if (i / PASS_FRAGMENTS != pass) continue;
        int row = (group_m * PASS_FRAGMENTS + i % PASS_FRAGMENTS) * FRAGMENT_M;
        [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
            int column = (group_n * FRAGMENTS_N + j) * FRAGMENT_N;
            coopMatStore(sums[i][j], stage, spill_index(group_k, row, column), SPILL_PITCH, ROW_MAJOR);
        }
    }
}

int tile_row(int pass, int row) {
    const int BAND = PASS_FRAGMENTS * FRAGMENT_M;
    return quotient(row, BAND) * FRAGMENTS_M * FRAGMENT_M + pass * BAND + remainder(row, BAND);
}

int fragment_column(int j) { return (tile_n * GROUPS_N + group_n) * FRAGMENTS_N + j; }
