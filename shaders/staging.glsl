// A tile of 16-byte vectors on its way from memory to shared memory. It waits in registers, so that the next
// step's loads are in flight during this step's arithmetic. Threads run along rows if those are contiguous.
#define SHARE_OF(ROWS, COLUMNS) (((ROWS) * (COLUMNS) + THREADS - 1) / THREADS)

#define FOR_MY_VECTORS(ROWS, COLUMNS, ROWS_FIRST, work) \
    [[unroll]] for (int slot = 0; slot < SHARE_OF(ROWS, COLUMNS); ++slot) { \
        uint item = uint(slot * THREADS + thread); \
        int row = int(ROWS_FIRST ? item % uint(ROWS) : item / uint(COLUMNS)); \
        int column = int(ROWS_FIRST ? item / uint(ROWS) : item % uint(COLUMNS)); \
        if ((slot + 1) * THREADS <= (ROWS) * (COLUMNS) || item < uint((ROWS) * (COLUMNS))) { work; } \
    }
