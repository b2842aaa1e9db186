// Where an invocation's eight elements of 16×16 sums, or of a left factor, lie if rows are in quads.
// Four neighbouring invocations share two rows. Elements 0 to 3 are in the first, and 4 to 7 in the second.
// A right factor lies as its transpose would.
int row_of_element(int i) { return int(gl_SubgroupInvocationID >> 2) + 8 * (i >> 2); }
int column_of_element(int i) { return 2 * int(gl_SubgroupInvocationID & 3u) + (i & 1) + 4 * (i & 2); }
