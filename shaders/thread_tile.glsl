// The sums that one thread holds in registers: ROWS × QUADS_N vectors of four. A factor's vector is four words, along
// K for the left and along N for the right. A word is a value as bits, two halves if HALF_SUMS, or
// four bytes along K if BYTES. TILE_K counts such four as one.
//   uvec4 left_at(int i, int k_vector)       for the thread's row i
//   uvec4 right_at(int k_word, int j)        for its vector j along N
// The template passes what it loads through left_words or right_words, and one of the factors through `scaled`.
uvec4 left_at(int i, int k_vector);
uvec4 right_at(int k_word, int j);

const int TILE_WORDS = HALF_SUMS == 1 ? TILE_K / 2 : TILE_K;  // along K

VALUE4 sums[ROWS][QUADS_N];
int thread_m, thread_n;  // a thread's rows and vectors interleave with its neighbours', to spread the banks

// Threads lie in squares of four, so that each reads both factors with a neighbour and one read serves the two.
void start_sums(int thread) {
    const int WIDE = min(THREADS_N, 2);
    thread_n = WIDE * remainder(quotient(thread, 2 * WIDE), THREADS_N / WIDE) + remainder(thread, WIDE);
    thread_m = remainder(2 * quotient(thread, 2 * THREADS_N) + (quotient(thread, WIDE) & 1), THREADS_M);
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) sums[i][j] = VALUE4(0);
    }
}

#if HALF_SUMS
#include "half_sums.glsl"
#else
const int STRIDE = 1;  // vectors of K in a multiplication

uvec4 scaled(uvec4 factor) { return factor; }

// A loader leaves stored halves as they are: to convert them there would be to wait for them there.
uvec4 widened(uvec4 loaded) {
#if WIDENS
    loaded = floatBitsToUint(vec4(vk_unpack_halves(loaded.x), vk_unpack_halves(loaded.y)));
#endif
    return loaded;
}

uvec4 left_words(uvec4 loaded) { return NARROW_LEFT ? widened(loaded) : loaded; }

uvec4 right_words(uvec4 loaded) { return NARROW_RIGHT ? widened(loaded) : loaded; }

#ifdef DOT_PRODUCTS
// OpSDot of packed vectors, in SPIR-V's own terms, since only recent releases of glslang have it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(int a, int b, spirv_literal int format);

ivec4 products(int a, ivec4 b) {
    return ivec4(signed_dot(a, b.x, 0), signed_dot(a, b.y, 0), signed_dot(a, b.z, 0), signed_dot(a, b.w, 0));
}
#elif defined(BYTES)
ivec4 products(int a, ivec4 b) {
    ivec4 total = ivec4(0);
    EACH(i, 4) total += (a << 8 * i >> 24) * (b << 8 * i >> 24);
    return total;
}
#else
#define products(a, b) (a) * (b)
#endif

void multiply(int k_vector) {
    VALUE4 right[4][QUADS_N];
    [[unroll]] for (int k = 0; k < 4; ++k) {
        [[unroll]] for (int j = 0; j < QUADS_N; ++j) right[k][j] = FROM_BITS(right_at(4 * k_vector + k, j));
    }
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
        VALUE4 left = FROM_BITS(left_at(i, k_vector));
        [[unroll]] for (int k = 0; k < 4; ++k) {
            [[unroll]] for (int j = 0; j < QUADS_N; ++j) sums[i][j] += products(left[k], right[k][j]);
        }
    }
}
#endif
