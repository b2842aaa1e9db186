// A Map whose input and output run along different axes. A tile turns in shared memory, so that both coalesce.
//   VALUE load(int plane, int row, int column)      contiguous along the row index
//   void store(int plane, int row, int column, VALUE total0[1])      contiguous along the column index
#include "grid.glsl"

shared VALUE tile[TILE][TILE + 1];  // the spare element spreads a column over the banks

void main() {
    int group = workgroup_index();
    if (group >= WORKGROUPS) return;
    int column = group % TILES_ACROSS * TILE;
    int row = group / TILES_ACROSS % TILES_DOWN * TILE;
    int plane = group / TILES_ACROSS / TILES_DOWN;
    int fast = thread_index() % TILE, slow = thread_index() / TILE;
    [[unroll]] for (int i = 0; i < TILE; i += THREADS / TILE) {
        tile[fast][slow + i] = load(plane, row + fast, column + slow + i);
    }
    barrier();
    [[unroll]] for (int i = 0; i < TILE; i += THREADS / TILE) {
        store(plane, row + slow + i, column + fast, VALUE[1](tile[slow + i][fast]));
    }
}
