// 64-bit integers for a device that has none: an ivec2 or a uvec2, with the low word first. Where the sign makes no
// difference, the unsigned function serves both. As in maths.glsl, each paragraph holds one function.
uvec2 vk_wide_add(uvec2 a, uvec2 b) {
    uint low = a.x + b.x;
    return uvec2(low, a.y + b.y + uint(low < a.x));
}

uvec2 vk_wide_sub(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }

uvec2 vk_wide_neg(uvec2 a) { return vk_wide_sub(uvec2(0u), a); }

uvec2 vk_wide_mul(uvec2 a, uvec2 b) { return uvec2(a.x * b.x, vk_mul_high(a.x, b.x) + a.x * b.y + a.y * b.x); }

uvec2 vk_wide_signed(uvec2 magnitude, bool negative) { return negative ? vk_wide_neg(magnitude) : magnitude; }

uvec2 vk_wide_abs(uvec2 a) { return a; }

uvec2 vk_wide_abs(ivec2 a) { return vk_wide_signed(uvec2(a), a.y < 0); }

uvec2 vk_wide_sign(uvec2 a) { return uvec2(a != uvec2(0u), 0u); }

ivec2 vk_wide_sign(ivec2 a) { return ivec2(a != ivec2(0), 0) | a.y >> 31; }

bool vk_wide_lt(uvec2 a, uvec2 b) { return a.y == b.y ? a.x < b.x : a.y < b.y; }

bool vk_wide_lt(ivec2 a, ivec2 b) { return a.y == b.y ? uint(a.x) < uint(b.x) : a.y < b.y; }

bool vk_wide_le(uvec2 a, uvec2 b) { return !vk_wide_lt(b, a); }

bool vk_wide_le(ivec2 a, ivec2 b) { return !vk_wide_lt(b, a); }

uvec2 vk_wide_min(uvec2 a, uvec2 b) { return vk_wide_lt(a, b) ? a : b; }

ivec2 vk_wide_min(ivec2 a, ivec2 b) { return vk_wide_lt(a, b) ? a : b; }

uvec2 vk_wide_max(uvec2 a, uvec2 b) { return vk_wide_lt(a, b) ? b : a; }

ivec2 vk_wide_max(ivec2 a, ivec2 b) { return vk_wide_lt(a, b) ? b : a; }

// A shift by 32 is undefined, so the bits that change words move in two steps.
uvec2 vk_wide_shift_left(uvec2 a, uvec2 count) {
    uint places = count.x & 31u, low = a.x << places;
    return count.x < 32u ? uvec2(low, a.y << places | a.x >> 1 >> 31u - places) : uvec2(0u, low);
}

uvec2 vk_wide_shift_right(uvec2 a, uvec2 count) {
    uint places = count.x & 31u, high = a.y >> places;
    return count.x < 32u ? uvec2(a.x >> places | a.y << 1 << 31u - places, high) : uvec2(high, 0u);
}

ivec2 vk_wide_shift_right(ivec2 a, ivec2 count) {
    int signs = a.y >> 31;
    return ivec2(vk_wide_shift_right(uvec2(a ^ signs), uvec2(count))) ^ signs;
}

// A step of long division in base 2^16, by a divisor whose top bit is set. The guess from the divisor's first digit
// is at most two too large (Knuth's algorithm D).
uint vk_wide_quotient_digit(inout uint rest, uint next, uint divisor) {
    uint first = divisor >> 16, guess = rest / first;
    uint has = (rest - guess * first) << 16 | next, needs = guess * (divisor & 0xffffu);
    guess -= has >= needs ? 0u : needs - has > divisor ? 2u : 1u;
    rest = (rest << 16 | next) - guess * divisor;
    return guess;
}

// For a divisor above the high word, so that the quotient is one word.
uint vk_wide_short_quotient(uvec2 a, uint divisor) {
    uint places = uint(31 - findMSB(divisor));
    a = vk_wide_shift_left(a, uvec2(places, 0u));
    uint upper = vk_wide_quotient_digit(a.y, a.x >> 16, divisor << places);
    return upper << 16 | vk_wide_quotient_digit(a.y, a.x & 0xffffu, divisor << places);
}

// There is no loop, since some drivers limit the iterations of a whole invocation.
uvec2 vk_wide_div(uvec2 a, uvec2 b) {
    if (b == uvec2(0u)) return b;
    if ((a.y | b.y) == 0u) return uvec2(a.x / b.x, 0u);
    if (b.y == 0u) return uvec2(vk_wide_short_quotient(uvec2(a.x, a.y % b.x), b.x), a.y / b.x);
    // Dividing by the divisor's first 32 bits gives the quotient, or one more.
    uint places = uint(findMSB(b.y)), leading = vk_wide_shift_right(b, uvec2(places + 1u, 0u)).x;
    uint guess = vk_wide_short_quotient(vk_wide_shift_right(a, uvec2(1u, 0u)), leading) >> places;
    guess -= uint(guess != 0u);
    return uvec2(guess + uint(vk_wide_le(b, vk_wide_sub(a, vk_wide_mul(uvec2(guess, 0u), b)))), 0u);
}

uvec2 vk_wide_div(ivec2 a, ivec2 b) {
    return vk_wide_signed(vk_wide_div(vk_wide_abs(a), vk_wide_abs(b)), (a.y ^ b.y) < 0);
}

uvec2 vk_wide_fmod(uvec2 a, uvec2 b) { return b == uvec2(0u) ? b : vk_wide_sub(a, vk_wide_mul(vk_wide_div(a, b), b)); }

uvec2 vk_wide_fmod(ivec2 a, ivec2 b) { return vk_wide_signed(vk_wide_fmod(vk_wide_abs(a), vk_wide_abs(b)), a.y < 0); }

uvec2 vk_wide_floor_mod(uvec2 a, uvec2 b) { return vk_wide_fmod(a, b); }

uvec2 vk_wide_floor_mod(ivec2 a, ivec2 b) {
    uvec2 rest = vk_wide_fmod(a, b);
    return rest != uvec2(0u) && (a.y ^ b.y) < 0 ? vk_wide_add(rest, uvec2(b)) : rest;
}

uvec2 vk_wide_pow(uvec2 x, uvec2 y) {
    uvec2 power = uvec2(1u, 0u);
    for (; y != uvec2(0u); y = vk_wide_shift_right(y, uvec2(1u, 0u)), x = vk_wide_mul(x, x)) {
        if ((y.x & 1u) != 0u) power = vk_wide_mul(power, x);
    }
    return power;
}

uvec2 vk_wide_pow(ivec2 x, ivec2 y) {
    if (y.y < 0 && vk_wide_abs(x) != uvec2(1u, 0u)) return uvec2(0u);
    return vk_wide_pow(uvec2(x), uvec2(y.y < 0 ? ivec2(y.x & 1, 0) : y));
}

// To nearest even, in integers: adding the floats of two words would round twice.
float vk_wide_to_float(uvec2 a) {
    int exponent = a.y != 0u ? 32 + findMSB(a.y) : findMSB(a.x | 1u);
    uvec2 bits = vk_wide_shift_left(a, uvec2(63 - exponent, 0u));
    uint mantissa = bits.y >> 8, dropped = bits.y & 0xffu | uint(bits.x != 0u);
    mantissa += uint(dropped + (mantissa & 1u) > 0x80u);
    return uintBitsToFloat(mantissa == 0u ? 0u : (uint(exponent + 126) << 23) + mantissa);
}

float vk_wide_to_float(ivec2 a) {
    return uintBitsToFloat(floatBitsToUint(vk_wide_to_float(vk_wide_abs(a))) | uint(a.y) & 0x80000000u);
}

// Here and below, NaN and all that is beyond 64 bits give the least int64, as on an x86 CPU.
uvec2 vk_wide_truncate(float x) {
    uint bits = floatBitsToUint(x), exponent = bits >> 23 & 0xffu;
    if (exponent < 127u || exponent > 190u) return uvec2(0u, exponent < 127u ? 0u : 0x80000000u);
    uvec2 magnitude = vk_wide_shift_right(uvec2(0u, bits << 8 | 0x80000000u), uvec2(190u - exponent, 0u));
    return vk_wide_signed(magnitude, int(bits) < 0);
}

uvec2 vk_wide_truncate(double x) {
    uvec2 bits = unpackDouble2x32(x);
    uint exponent = bits.y >> 20 & 0x7ffu;
    if (exponent < 1023u || exponent > 1086u) return uvec2(0u, exponent < 1023u ? 0u : 0x80000000u);
    uvec2 mantissa = vk_wide_shift_left(bits, uvec2(11u, 0u)) | uvec2(0u, 0x80000000u);
    return vk_wide_signed(vk_wide_shift_right(mantissa, uvec2(1086u - exponent, 0u)), int(bits.y) < 0);
}

// Both terms are exact, so only their sum rounds.
double vk_wide_to_double(uvec2 a) {
    precise double sum = double(a.y) * 4294967296.0lf + double(a.x);
    return sum;
}

double vk_wide_to_double(ivec2 a) {
    precise double sum = double(a.y) * 4294967296.0lf + double(uint(a.x));
    return sum;
}
