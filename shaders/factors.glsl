// How a vector of eight elements of a factor reaches the tensor cores: as halves, or from fp32 as three bf16 PIECES.
// Sixteen bytes go as eight halves do.
// Either way, shared memory and matrices hold 16-bit patterns, and a piece lies `apart` vectors after the last.
#if SUMS_AGAIN
#include "finite.glsl"
#endif

#if PIECES == 1
#define VECTOR uvec4

void cut(VECTOR whole, out uvec4 pieces[PIECES]) { pieces[0] = whole; }

SUMS add_product(SUMS sums, LEFT left[PIECES], RIGHT right[PIECES]) { return coopMatMulAdd(left[0], right[0], sums); }
#else
#include "pieces.glsl"
#endif

void stage_vector(int at, int apart, VECTOR whole) {
    uvec4 pieces[PIECES];
    cut(whole, pieces);
    [[unroll]] for (int piece = 0; piece < PIECES; ++piece) stage[at + piece * apart] = pieces[piece];
}

#define READ_STAGED(matrices, at, apart, pitch, order) \
    [[unroll]] for (int piece = 0; piece < PIECES; ++piece) { \
        coopMatLoad(matrices[piece], stage, (at) + piece * (apart), pitch, order); \
    }

// Weights on their way stay plain words: a driver waits for a load as soon as it becomes a matrix.
#if SWIZZLED
#ifndef halves_of
#define halves_of(share) share  // unless it is quantised
#endif
void unpack_weights(WEIGHTS share, out RIGHT right[PIECES]) {
    uvec4 pieces[PIECES];
    cut(halves_of(share), pieces);
    EACH(piece, PIECES) UNPACK(right[piece], pieces[piece]);
}
#elif PACKED
void unpack_weights(RIGHT whole, out RIGHT right[PIECES]) { right[0] = whole; }
#endif
