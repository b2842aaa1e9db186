layout(local_size_x = THREADS) in;

// Zero, unless the runtime has cut a long dispatch into slices.
layout(push_constant) uniform Slice { uint first_workgroup; };
// The runtime clears this for a dispatch that is never so long. To read the push constant adds 3% to a short one.
layout(constant_id = 1000) const bool MAY_BE_SLICED = true;

// A grid too long for one axis is folded onto two, so the last row has spare workgroups.
int workgroup_index() {
    return int((MAY_BE_SLICED ? first_workgroup : 0u) + gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
}

#if SUBGROUP > 0
int thread_index() { return int(gl_SubgroupID) * SUBGROUP + int(gl_SubgroupInvocationID); }
#else
int thread_index() { return int(gl_LocalInvocationIndex); }
#endif

#define EACH(name, COUNT) [[unroll]] for (int name = 0; name < (COUNT); ++name)

// The bytes or halves of four words as an invocation's elements of a matrix, and one of those words from the elements.
#ifdef IN_BYTES
#define UNPACK(matrix, words) EACH(element, 16) matrix[element] = int8_t((words)[element / 4] >> element % 4 * 8)
#define WORD_OF(matrix, i) uint(pack32(i8vec4(matrix[4 * i], matrix[4 * i + 1], matrix[4 * i + 2], matrix[4 * i + 3])))
#else
#define UNPACK(matrix, words) EACH(element, 8) matrix[element] = unpackFloat2x16((words)[element / 2])[element % 2]
#define WORD_OF(matrix, i) packFloat2x16(f16vec2(matrix[2 * i], matrix[2 * i + 1]))
#endif

// For numbers that cannot be negative, which spares the driver its corrections for the sign.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

// Takes the fastest coordinate off a position.
int take(inout int position, int count) {
    int rest = quotient(position, count), coordinate = position - rest * count;
    position = rest;
    return coordinate;
}
