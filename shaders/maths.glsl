// The scalar operations that GLSL lacks, leaves undefined in places, or computes too loosely. A kernel gets only
// the paragraphs that it calls, so each holds one function and no blank line. A macro named after a feature says
// that the kernel relies on it.
float vk_nan() { return uintBitsToFloat(0x7fc00000u); }

float vk_infinity() { return uintBitsToFloat(0x7f800000u); }

// The same number, in a way that no compiler can see through: every grid is one workgroup deep, so z is 0.
float vk_hidden(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ gl_WorkGroupID.z); }

int vk_hidden(int x) { return x ^ int(gl_WorkGroupID.z); }

uint vk_hidden(uint x) { return x ^ gl_WorkGroupID.z; }

// To nearest even. packHalf2x16 has no stated rounding, and some devices truncate.
uint vk_pack_halves(float a, float b) {
#if defined(shaderRoundingModeRTEFloat16) && defined(denormPreservingFloat16Conversions)
    return packFloat2x16(f16vec2(a, b));
#else
    uvec2 words = floatBitsToUint(vec2(a, b)), magnitudes = words & 0x7fffffffu;
    uvec2 normal = min(magnitudes - 0x37fff001u + (magnitudes >> 13 & 1u) >> 13, 0x7c00u);
    uvec2 subnormal = uvec2(roundEven(abs(vec2(a, b)) * 16777216.0));
    uvec2 codes = mix(normal, subnormal, lessThan(magnitudes, uvec2(0x38800000u)));
    codes = mix(codes, uvec2(0x7e00u), greaterThan(magnitudes, uvec2(0x7f800000u))) | words >> 16 & 0x8000u;
    return codes.x | codes.y << 16;
#endif
}

// unpackHalf2x16 may flush subnormals.
vec2 vk_unpack_halves(uint word) {
#ifdef denormPreservingFloat16Conversions
    return unpackHalf2x16(word);
#else
    uvec2 high = uvec2(word << 16, word), codes = high & 0x7fff0000u;
    vec2 subnormal = uintBitsToFloat(floatBitsToUint(vec2(codes) * 9.094947018e-13) | high & 0x80000000u);
    return mix(unpackHalf2x16(word), subnormal, lessThan(codes, uvec2(0x04000000u)));
#endif
}

// The float is a power of two plus the code. A hidden constant stays in a register, so masking takes one instruction.
float vk_centred(uint word, uint shift, float zero, uint bits) {
    uint place = shift & 15u, power = 150u - place << 23;
    uint sum = word >> shift - place & (1u << bits) - 1u << place | vk_hidden(power);
    precise float centred = uintBitsToFloat(sum) - (uintBitsToFloat(power) + zero);
    return centred;
}

// The same for two halves at once, which are then scaled.
uint vk_decoded_halves(uint word, uint shift, float zero, uint scales, int which, uint bits) {
    uint place = shift & 7u, powers = (25u - place) * 0x4000400u;
    uint sums = word >> shift - place & ((1u << bits) - 1u) * 0x10001u << place | vk_hidden(powers);
    float16_t offset = float16_t(float(1024u >> place) + zero);
    precise f16vec2 numbers = (unpackFloat2x16(sums) - offset) * unpackFloat2x16(scales)[which];
    return packFloat2x16(numbers);
}

float vk_copy_sign(float magnitude, float source) {
    return uintBitsToFloat(floatBitsToUint(magnitude) & 0x7fffffffu | floatBitsToUint(source) & 0x80000000u);
}

// Here and in the next few, a built-in serves only where it is known to keep NaN, infinity and -0. Elsewhere
// they are told by their bits, which a compiler that takes every float for finite cannot fold away.
bool vk_is_nan(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return isnan(x);
#else
    return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u;
#endif
}

bool vk_is_inf(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return isinf(x);
#else
    return (floatBitsToUint(x) & 0x7fffffffu) == 0x7f800000u;
#endif
}

bool vk_is_positive_and_finite(float x) { return floatBitsToUint(x) - 1u < 0x7f7fffffu; }

float vk_sqrt(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return sqrt(x);
#else
    return vk_is_positive_and_finite(x) ? sqrt(x) : x < 0.0 ? vk_nan() : x;
#endif
}

float vk_rsqrt(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return inversesqrt(x);
#else
    float extreme = x == 0.0 ? vk_copy_sign(vk_infinity(), x) : floatBitsToUint(x) == 0x7f800000u ? 0.0 : vk_nan();
    return mix(extreme, inversesqrt(x), vk_is_positive_and_finite(x));
#endif
}

float vk_exp2(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return exp2(x);
#else
    return mix(exp2(clamp(x, -160.0, 129.0)), x, vk_is_nan(x));
#endif
}

float vk_exp(float x) {
#ifdef signedZeroInfNanPreservingBuiltIns
    return exp(x);
#else
    return vk_exp2(x * 1.44269504);
#endif
}

// A driver may turn a comparison and a choice into a max that drops NaN. These tests cost nothing on a constant.
float vk_max(float a, float b) { return mix(mix(max(a, b), a, vk_is_nan(a)), b, vk_is_nan(b)); }

float vk_min(float a, float b) { return mix(mix(min(a, b), a, vk_is_nan(a)), b, vk_is_nan(b)); }

float vk_sign(float x) { return vk_is_nan(x) ? x : sign(x); }

// Two parts of 12 bits, whose products are exact whether or not the device fuses a multiply with an add.
vec2 vk_split(float x) {
    float high = uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u);
    precise float low = x - high;
    return vec2(high, low);
}

// The remainder of the mantissas is exact in wrapping integers, and corrects the device's quotient.
float vk_exact_div(float a, float b) {
    ivec2 words = floatBitsToInt(abs(vec2(a, b))), exponents = words >> 23, mantissas = words & 0x7fffff | 0x800000;
    int shift = int(mantissas.x < mantissas.y), top = mantissas.x << shift, bottom = mantissas.y;
    float reciprocal = 1.0 / float(bottom);
    int rough = int(float(top) * 8388608.0 * reciprocal), rest = (top << 23) - rough * bottom;
    int missed = int(roundEven(float(rest) * reciprocal));
    rest = 2 * (rest - missed * bottom);
    int mantissa = rough + missed + int(rest > bottom) - int(rest < -bottom);
    int exponent = exponents.x - exponents.y - shift + 126;
    bool normal = all(lessThan(uvec3(exponents - 1, exponent), uvec3(254u)));
    float magnitude = intBitsToFloat((exponent << 23) + mantissa);
    return normal ? ((a < 0.0) != (b < 0.0) ? -magnitude : magnitude) : a / b;
}

// Adding 1.5 * 2^23 rounds to a whole number, whose bits are then in the same order as the numbers. A device's own
// rounding and conversion each take several times as long.
int vk_saturate(float x, float low, float high) {
    precise vec3 shifted = vec3(x, low, high) + 12582912.0;
    ivec3 bits = floatBitsToInt(shifted);
    return clamp(bits.x, bits.y, bits.z) - 0x4b400000;
}

float vk_saturate_float(float x, float low, float high) {
    precise float whole = intBitsToFloat(vk_saturate(x, low, high) + 0x4b400000) - 12582912.0;
    return whole;
}

// The device's own quotient rounds to the same whole number as the exact one, unless it lies next to a half.
int vk_saturate_quotient(float a, float b, float low, float high) {
    precise float steps = a / b, missed = steps - (steps + 12582912.0 - 12582912.0);
    [[dont_flatten]] if (!(abs(missed) < 0.5 - 1e-6 * abs(steps))) steps = vk_exact_div(a, b);
    return vk_saturate(steps, low, high);
}

uint vk_pack_bytes(int a, int b, int c, int d) {
    return uint(bitfieldInsert(bitfieldInsert(a, b, 8, 8), bitfieldInsert(c, d, 8, 8), 16, 16));
}

// Long division, in which every step is exact.
float vk_fmod(float a, float b) {
    if (vk_is_nan(a) || vk_is_nan(b) || vk_is_inf(a) || b == 0.0) return vk_nan();
    precise float rest = abs(a), part = abs(b);
    int shifts = 0;
    for (; shifts < 277 && part * 2.0 <= rest; shifts++) part *= 2.0;
    for (; shifts >= 0; shifts--, part *= 0.5) if (rest >= part) rest -= part;
    return vk_copy_sign(rest, a);
}

float vk_floor_mod(float a, float b) {
    float rest = vk_fmod(a, b);
    return vk_copy_sign(rest != 0.0 && (rest < 0.0) != (b < 0.0) ? rest + b : rest, b);
}

float vk_sigmoid(float x) { return 1.0 / (1.0 + vk_exp(-x)); }

// Here and below, the polynomials are minimax fits, and NaN fails the comparison and so passes through them.
float vk_tanh(float x) {
    float u = x * x;
    float near = x + x * u * (-0.33332947 + u * (0.13320723 + u * (-0.0526717 + u * 0.016437361)));
    float far = 1.0 - 2.0 / (vk_exp2(2.88539008 * abs(x)) + 1.0);
    return vk_copy_sign(mix(near, far, abs(x) > 0.55), x);
}

float vk_erf(float x) {
    float u = x * x, t = min(abs(x), 4.0);
    float near = x * (1.128379 + u * (-0.37610734 + u * (0.112456225 + u * -0.024389116)));
    float log_erfc = -0.15070951 + t * (0.03218716 + t * (-0.004341872 + t * 0.0002685987));
    log_erfc = -3.692134e-5 + t * (-1.6278226 + t * (-0.9179611 + t * log_erfc));
    return mix(near, vk_copy_sign(1.0 - exp2(log_erfc), x), abs(x) > 0.5);
}

// The heart of a GELU. Adding one loses the digits that erf keeps near zero, so one polynomial serves every x.
// It falls for ever, and so needs no clamp.
float vk_one_plus_erf(float x) {
    float t = abs(x), log_erfc = -7.7456876e-4 + t * (-0.0014894856 + t * (4.455235e-4 + t * -4.5360837e-5));
    log_erfc = t * (-1.6279086 + t * (-0.9184164 + t * (-0.14848159 + t * (0.028253637 + t * log_erfc))));
    precise float magnitude = 1.0 - vk_exp2(log_erfc), sum = 1.0 + vk_copy_sign(magnitude, x);
    return sum;
}

float vk_expm1(float x) {
    float tail = 0.041665316 + x * (0.008333072 + x * (0.0013997458 + x * 0.0001999319));
    return mix(x * (1.0 + x * (0.50000006 + x * (0.16666669 + x * tail))), vk_exp(x) - 1.0, abs(x) > 0.5);
}

// For |s| up to 1/3.
float vk_small_atanh(float s) {
    float u = s * s;
    return s + s * u * (0.33333206 + u * (0.20010851 + u * (0.1399954 + u * 0.14012392)));
}

// Between 0.5 and 2, the built-in promises only an absolute error.
float vk_log(float x) {
    float far = x > 0.0 ? (vk_is_inf(x) ? x : log(x)) : (x == 0.0 ? -vk_infinity() : vk_nan());
    precise float excess = x - 1.0;
    return mix(far, 2.0 * vk_small_atanh(excess / (x + 1.0)), x >= 0.5 && x <= 2.0);
}

float vk_log1p(float x) {
    return mix(vk_log(1.0 + x), 2.0 * vk_small_atanh(x / (2.0 + x)), x >= -0.5 && x <= 1.0);
}

// For a positive, finite x. The large part of y * log2(x) is exact, so the error does not grow with the result.
float vk_positive_pow(float x, float y) {
    int exponent;
    float mantissa = frexp(x, exponent);
    if (mantissa < 0.70710678) { mantissa *= 2.0; exponent--; }
    float fraction = 2.88539008 * vk_small_atanh((mantissa - 1.0) / (mantissa + 1.0));
    float rough = y * (float(exponent) + fraction);
    if (abs(rough) > 160.0) return rough > 0.0 ? vk_infinity() : 0.0;
    vec2 parts = vk_split(y) * float(exponent);
    float whole = roundEven(rough);
    precise float rest = parts.x - whole + parts.y + y * fraction;
    int shift = int(whole);
    precise float power = ldexp(exp2(rest), shift / 2) * ldexp(1.0, shift - shift / 2);
    return power;
}

// Small whole exponents multiply, so that a result that can be exact is.
float vk_pow(float x, float y) {
    bool whole = y == floor(y);
    if (whole && y >= 0.0 && y < 32.0) {
        float power = 1.0;
        for (int bits = int(y); bits != 0; bits >>= 1, x *= x) if ((bits & 1) != 0) power *= x;
        return power;
    }
    if (x == 1.0 || x == -1.0 && vk_is_inf(y)) return 1.0;
    if (vk_is_nan(x) || vk_is_nan(y) || x < 0.0 && !whole && !vk_is_inf(x)) return vk_nan();
    bool extreme = x == 0.0 || vk_is_inf(x) || vk_is_inf(y);
    float power = extreme ? ((abs(x) > 1.0) == (y > 0.0) ? vk_infinity() : 0.0) : vk_positive_pow(abs(x), y);
    // Not vk_copy_sign, which Mesa 22.3's lavapipe miscompiles here.
    bool negative = whole && y * 0.5 != floor(y * 0.5) && floatBitsToInt(x) < 0;
    return uintBitsToFloat(floatBitsToUint(power) | uint(negative) << 31);
}

uint vk_mul_high(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

// A large, positive x less a whole number of quarter turns: its mantissa times the 96 bits of 2/pi that matter.
float vk_reduce_large_angle(float x, out int quarters) {
    const uint two_over_pi[] = uint[](
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    uint mantissa = floatBitsToUint(x) & 0x7fffffu | 0x800000u, start = (floatBitsToUint(x) >> 23) - 120u;
    uint window[3], word = start >> 5, shift = start & 31u, carry;
    for (uint i = 0u; i < 3u; i++) {
        window[i] = two_over_pi[word + i] << shift | two_over_pi[word + i + 1u] >> 1 >> 31u - shift;
    }
    uint low = uaddCarry(mantissa * window[1], vk_mul_high(mantissa, window[2]), carry);
    uint high = mantissa * window[0] + vk_mul_high(mantissa, window[1]) + carry + (low >> 31);
    quarters = int(high + 0x20000000u >> 30);
    return (float(int(high) - (quarters << 30)) + float(int(low)) * 2.32830644e-10) * 1.46291808e-9;
}

// The built-ins promise only 11 bits, of absolute error, and only within one turn.
vec2 vk_sin_cos(float x) {
    float k = roundEven(abs(x) * 0.636619772);
    precise float r = abs(x) - k * 1.57080078125 + k * 4.4535845518e-6 + k * 8.7061380327e-10 - k * 6.22337217e-14;
    int quarters = int(k);
    if (abs(x) > 6000.0) r = vk_is_inf(x) ? vk_nan() : vk_reduce_large_angle(abs(x), quarters);
    float u = r * r;
    float s = r + r * u * (-0.16666654 + u * (0.00833209 + u * -0.00019505214));
    float c = 1.0 + u * (-0.5 + u * (0.04166662 + u * (-0.0013886602 + u * 2.4375124e-5)));
    vec2 turned = ((quarters & 1) != 0 ? vec2(c, -s) : vec2(s, c)) * ((quarters & 2) != 0 ? -1.0 : 1.0);
    return vec2(floatBitsToInt(x) < 0 ? -turned.x : turned.x, turned.y);
}

float vk_sin(float x) { return vk_sin_cos(x).x; }

float vk_cos(float x) { return vk_sin_cos(x).y; }

float vk_tan(float x) {
    vec2 both = vk_sin_cos(x);
    return both.x / both.y;
}

float vk_atan(float x) {
    float t = abs(x) > 1.0 ? 1.0 / abs(x) : abs(x), u = t * t;
    float tail = -0.07552198 + u * (0.04321165 + u * (-0.016367784 + u * 0.002920652));
    float angle = t + t * u * (-0.33333153 + u * (0.19993773 + u * (-0.14211054 + u * (0.10665998 + u * tail))));
    return vk_copy_sign(abs(x) > 1.0 ? 1.57079633 - angle : angle, x);
}

float vk_asin(float x) {
    precise float cosine_squared = (1.0 - x) * (1.0 + x);
    return abs(x) > 1.0 ? vk_nan() : 2.0 * vk_atan(x / (1.0 + vk_sqrt(cosine_squared)));
}

float vk_acos(float x) {
    return abs(x) > 1.0 ? vk_nan() : x == -1.0 ? 3.14159265 : 2.0 * vk_atan(vk_sqrt((1.0 - x) / (1.0 + x)));
}

// Squaring the root of the exponential overflows no sooner than the result does.
float vk_cosh(float x) {
    float root = vk_exp(0.5 * abs(x));
    precise float larger = 0.5 * root * root;
    return larger + 0.25 / larger;
}

float vk_sinh(float x) { return vk_tanh(x) * vk_cosh(x); }

float vk_asinh(float x) {
    float t = abs(x);
    return vk_copy_sign(t > 4096.0 ? vk_log(t) + 0.693147181 : vk_log1p(t + t * t / (1.0 + sqrt(1.0 + t * t))), x);
}

float vk_acosh(float x) {
    precise float excess = x - 1.0, sinh_squared = excess * (x + 1.0);
    return x < 1.0 ? vk_nan() : x > 4096.0 ? vk_log(x) + 0.693147181 : vk_log1p(excess + vk_sqrt(sinh_squared));
}

float vk_atanh(float x) { return 0.5 * (vk_log1p(x) - vk_log1p(-x)); }

uint vk_div(uint a, uint b) { return b == 0u ? b : a / b; }

uint vk_fmod(uint a, uint b) { return b == 0u ? b : a % b; }

uint vk_floor_mod(uint a, uint b) { return vk_fmod(a, b); }

uint vk_pow(uint x, uint y) {
    uint power = 1u;
    for (; y != 0u; y >>= 1, x *= x) if ((y & 1u) != 0u) power *= x;
    return power;
}

// Dividing the least integer by -1 overflows, and % is undefined for a negative operand.
int vk_div(int a, int b) { return b == 0 || b == -1 ? a * b : a / b; }

int vk_fmod(int a, int b) { return b == 0 ? b : a - vk_div(a, b) * b; }

int vk_floor_mod(int a, int b) {
    int rest = vk_fmod(a, b);
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

int vk_pow(int x, int y) {
    int power = y < 0 && abs(x) != 1 ? 0 : 1;
    for (y = y < 0 ? y & 1 : y; y != 0; y >>= 1, x *= x) if ((y & 1) != 0) power *= x;
    return power;
}

uint64_t vk_div(uint64_t a, uint64_t b) { return b == 0u ? b : a / b; }

uint64_t vk_fmod(uint64_t a, uint64_t b) { return b == 0u ? b : a % b; }

uint64_t vk_floor_mod(uint64_t a, uint64_t b) { return vk_fmod(a, b); }

uint64_t vk_pow(uint64_t x, uint64_t y) {
    uint64_t power = 1u;
    for (; y != 0u; y >>= 1, x *= x) if ((y & 1u) != 0u) power *= x;
    return power;
}

int64_t vk_div(int64_t a, int64_t b) { return b == 0 || b == -1 ? a * b : a / b; }

int64_t vk_fmod(int64_t a, int64_t b) { return b == 0 ? b : a - vk_div(a, b) * b; }

int64_t vk_floor_mod(int64_t a, int64_t b) {
    int64_t rest = vk_fmod(a, b);
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

int64_t vk_pow(int64_t x, int64_t y) {
    int64_t power = y < 0 && abs(x) != 1 ? 0 : 1;
    for (y = y < 0 ? y & 1 : y; y != 0; y >>= 1, x *= x) if ((y & 1) != 0) power *= x;
    return power;
}
