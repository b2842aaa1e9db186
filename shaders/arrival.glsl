// Workgroups that share a piece of work. None waits for another: the last to arrive finishes it, from what the others
// have sent. A workgroup sends, MEETs, has one thread `arrive`, and MEETs again before it receives.
//   void store_partial(int at, uvec4 words), uvec4 load_partial(int at), uint count_arrival(int piece, uint amount)
#ifdef FRAGMENT_M
// Under Vulkan's memory model, one thread's fences serve all that it has met at a barrier.
#define MEET controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, \
    gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease)
#define FENCE(semantics) memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, semantics)
#else
#define MEET memoryBarrierBuffer(); barrier()
#define FENCE(semantics)
#endif

// Whether this workgroup is the last of so many.
bool arrive(int piece, int count) {
    FENCE(gl_SemanticsRelease);
    bool is_last = count_arrival(piece, 1u) == count - 1;
    FENCE(gl_SemanticsAcquire);
    if (is_last) count_arrival(piece, uint(-count));  // ready for the next dispatch
    return is_last;
}
