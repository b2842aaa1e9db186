// Runs once, at load. It rewrites each fragment of some weights so that an invocation's elements lie together.
// Only the driver knows which those are, and its own load of a fragment from memory reads them one at a time.
//   RIGHT fragment(int vector), void put_share(int vector, uvec4 share)
#include "grid.glsl"

void main() {
    int first = workgroup_index() * SUBGROUP;
    if (first >= VECTORS) return;
    RIGHT whole = fragment(first);
    uvec4 share;
    EACH(word, 4) share[word] = WORD_OF(whole, word);
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    put_share(first + int(gl_SubgroupInvocationID), share);
}
