// Runs once, at load. It rewrites each fragment of some weights so that an invocation's eight elements lie together.
// Only the driver knows which those are, and its own load of a fragment from memory reads them one at a time.
//   RIGHT fragment(int vector), void put_share(int vector, uvec4 share)
#include "grid.glsl"

void main() {
    int first = workgroup_index() * SUBGROUP;
    if (first >= VECTORS) return;
    RIGHT whole = fragment(first);
    uvec4 share;
    [[unroll]] for (int pair = 0; pair < 4; ++pair) share[pair] = packFloat2x16(f16vec2(whole[2 * pair], whole[2 * pair + 1]));
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    put_share(first + int(gl_SubgroupInvocationID), share);
}
