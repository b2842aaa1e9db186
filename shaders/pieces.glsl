// fp32 on tensor cores. A number is exactly the sum of three bf16 pieces, which have its range. Of the nine products
// of two numbers' pieces, the three that are left out come to less than fp32's own rounding.
#define VECTOR mat2x4

// So that even the least number's last piece is not subnormal. What overflows for it is summed again, plainly.
#ifndef SCALE
const float SCALE = float(1 << 23);
#endif

void cut(VECTOR whole, out uvec4 pieces[PIECES]) {
    [[unroll]] for (int pair = 0; pair < 4; ++pair) {
        precise vec2 rest = SCALE * (pair % 2 == 0 ? whole[pair / 2].xy : whole[pair / 2].zw);
        [[unroll]] for (int piece = 0; piece < PIECES; ++piece) {
            // Rounding the first piece gives the others either sign, so what is left out has no bias.
            uvec2 bits = floatBitsToUint(rest) + (piece == 0 ? 0x8000u : 0u);
            pieces[piece][pair] = bits.x >> 16 | bits.y & 0xffff0000u;
            rest -= uintBitsToFloat(bits & 0xffff0000u);
        }
    }
}

#ifndef multiply_pieces
// In SPIR-V's own terms, since only recent releases of glslang have the type: OpTypeFloat, OpTypeCooperativeMatrixKHR,
// OpBitcast and OpCooperativeMatrixMulAddKHR. A named constant is passed as an id, and a number as a literal.
#define BF16 spirv_type(extensions = ["SPV_KHR_bfloat16"], capabilities = [5116, 5118], id = 22, 16, 0)
const uint SCOPE = gl_ScopeSubgroup, AS_LEFT = gl_MatrixUseA, AS_RIGHT = gl_MatrixUseB;
const uint SIDE_M = FRAGMENT_M, SIDE_N = FRAGMENT_N, SIDE_K = FRAGMENT_K;
#define BF16_LEFT spirv_type(id = 4456, BF16, SCOPE, SIDE_M, SIDE_K, AS_LEFT)
#define BF16_RIGHT spirv_type(id = 4456, BF16, SCOPE, SIDE_K, SIDE_N, AS_RIGHT)
spirv_instruction(id = 124) BF16_LEFT left_as_bf16(LEFT patterns);
spirv_instruction(id = 124) BF16_RIGHT right_as_bf16(RIGHT patterns);
spirv_instruction(id = 4459) SUMS multiply_bf16(BF16_LEFT left, BF16_RIGHT right, SUMS sums);
#define multiply_pieces(left, right, sums) multiply_bf16(left_as_bf16(left), right_as_bf16(right), sums)
#endif

// Tensor cores truncate their sums. So the smallest products go first, and the running sums stay outside.
SUMS add_product(SUMS sums, LEFT left[PIECES], RIGHT right[PIECES]) {
    SUMS product = SUMS(0.0);
    [[unroll]] for (int order = PIECES - 1; order >= 0; --order) {
        [[unroll]] for (int piece = 0; piece <= order; ++piece) {
            product = multiply_pieces(left[piece], right[order - piece], product);
        }
    }
    [[unroll]] for (int i = 0; i < 8; ++i) sums[i] = fma(product[i], 1.0 / SCALE / SCALE, sums[i]);
    return sums;
}
