// Subgroups of SUBGROUP invocations and their cooperative matrices, on a device that has neither.

#define SUBGROUP_ID (gl_LocalInvocationIndex / SUBGROUP)
#define LANE (gl_LocalInvocationIndex % SUBGROUP)

// Every invocation of the workgroup must call these together.
shared PASSED passed[THREADS];

uint shuffle_xor(uint word, uint distance) {
    passed[gl_LocalInvocationIndex] = PASSED(word);
    barrier();
    word = passed[SUBGROUP_ID * SUBGROUP + (LANE ^ distance) % SUBGROUP].x;
    barrier();
    return word;
}
int shuffle_xor(int word, uint distance) { return int(shuffle_xor(uint(word), distance)); }
bool shuffle_xor(bool truth, uint distance) { return bool(shuffle_xor(uint(truth), distance)); }
float shuffle_xor(float word, uint distance) { return uintBitsToFloat(shuffle_xor(floatBitsToUint(word), distance)); }

#ifdef FRAGMENT_M
#undef LEFT
#undef RIGHT
#undef SUMS

float half_at(uvec4 vector, int i) { return unpackHalf2x16(vector[i / 2])[i % 2]; }

// A layout defines the three types. For each it says how many `reads` a matrix takes, the `place` of each as a row and
// a column, the `width` in elements of the vector that is read, and how to `take` what is wanted from that.
#include LAYOUT

#define FOR_ELEMENTS(m, start, pitch, order, work) \
    [[unroll]] for (int i_ = 0; i_ < reads(m); ++i_) { \
        ivec2 at_ = (order) == ROW_MAJOR ? place(m, i_) : place(m, i_).yx; \
        int vector_ = int(start) + at_.x * (pitch) + at_.y / width(m), within_ = at_.y % width(m); \
        work; \
    }
#define coopMatLoad(m, array, start, pitch, order) \
    FOR_ELEMENTS(m, start, pitch, order, take(m, i_, array[vector_], within_))
#define coopMatStore(m, array, start, pitch, order) \
    FOR_ELEMENTS(m, start, pitch, order, array[vector_][within_] = floatBitsToUint(sum_at(m, i_)))
#define coopMatMulAdd multiply_add
#endif
