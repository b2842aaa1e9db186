layout(local_size_x = THREADS) in;

// A grid too long for one axis is folded onto two, so the last row has spare workgroups.
// Its width is not gl_NumWorkGroups.x, which is that of a slice when the runtime cuts a long dispatch.
int workgroup_index() { return int(gl_WorkGroupID.y * FOLDED_WIDTH + gl_WorkGroupID.x); }

#if SUBGROUP > 0
int thread_index() { return int(gl_SubgroupID) * SUBGROUP + int(gl_SubgroupInvocationID); }
#else
int thread_index() { return int(gl_LocalInvocationIndex); }
#endif

// For numbers that cannot be negative, which spares the driver its corrections for the sign.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }
