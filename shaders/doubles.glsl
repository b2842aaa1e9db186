// The functions of maths.glsl for fp64, one to a paragraph as there. GLSL has no transcendental functions of 64
// bits, so these sum Taylor series: short to write, and seldom run.
double vk_hidden(double x) { return packDouble2x32(unpackDouble2x32(x) ^ gl_WorkGroupID.z); }

bool vk_is_nan(double x) { return isnan(x); }

bool vk_is_inf(double x) { return isinf(x); }

double vk_max(double a, double b) { return mix(mix(max(a, b), a, isnan(a)), b, isnan(b)); }

double vk_min(double a, double b) { return mix(mix(min(a, b), a, isnan(a)), b, isnan(b)); }

double vk_sign(double x) { return isnan(x) ? x : sign(x); }

double vk_copy_sign(double magnitude, double source) {
    uvec2 words = unpackDouble2x32(magnitude);
    return packDouble2x32(uvec2(words.x, words.y & 0x7fffffffu | unpackDouble2x32(source).y & 0x80000000u));
}

// Some drivers get roundEven and trunc wrong in 64 bits.
double vk_round(double x) {
    precise double below = floor(abs(x)), fraction = abs(x) - below;
    bool up = fraction > 0.5 || fraction == 0.5 && 0.5 * below != floor(0.5 * below);
    return vk_copy_sign(up ? below + 1.0 : below, x);
}

double vk_trunc(double x) { return vk_copy_sign(floor(abs(x)), x); }

// In two steps, as one power of two cannot span the range.
double vk_scale(double x, int shift) {
    uvec2 high = uvec2(ivec2(shift / 2, shift - shift / 2) + 1023) << 20;
    precise double scaled = x * packDouble2x32(uvec2(0u, high.x)) * packDouble2x32(uvec2(0u, high.y));
    return scaled;
}

double vk_fmod(double a, double b) {
    if (isnan(a) || isnan(b) || isinf(a) || b == 0.0) return vk_nan();
    precise double rest = abs(a), part = abs(b);
    int shifts = 0;
    for (; shifts < 2098 && part * 2.0 <= rest; shifts++) part *= 2.0;
    for (; shifts >= 0; shifts--, part *= 0.5) if (rest >= part) rest -= part;
    return vk_copy_sign(rest, a);
}

double vk_floor_mod(double a, double b) {
    double rest = vk_fmod(a, b);
    return vk_copy_sign(rest != 0.0 && (rest < 0.0) != (b < 0.0) ? rest + b : rest, b);
}

// For |x| up to 1/2.
double vk_small_expm1(double x) {
    double sum = 0.0;
    for (int n = 15; n > 0; n--) sum = (1.0 + sum) * (x * (1.0 / double(n)));
    return sum;
}

double vk_exp(double x) {
    if (abs(x) > 750.0) return x > 0.0 ? vk_infinity() : 0.0;
    double k = vk_round(x * 1.4426950408889634lf);
    precise double rest = x - k * 0.6931471803691238lf - k * 1.9082149292705877e-10lf;
    return vk_scale(1.0 + vk_small_expm1(rest), int(k));
}

double vk_expm1(double x) { return abs(x) > 0.5 ? vk_exp(x) - 1.0 : vk_small_expm1(x); }

double vk_sigmoid(double x) { return 1.0 / (1.0 + vk_exp(-x)); }

double vk_tanh(double x) {
    double fall = vk_expm1(-2.0 * abs(x));
    return vk_copy_sign(fall / (2.0 + fall), x);
}

double vk_erf(double x) {
    if (abs(x) > 6.0) return sign(x);
    double sum = 1.0;
    for (int n = 221; n > 1; n -= 2) sum = 1.0 + sum * 2.0 * x * x / double(n);
    return 1.1283791670955126lf * x * sum * vk_exp(-x * x);
}

// For |x| up to 1/3: atanh(x) if `square` is x * x, and atan(x) if it is the negative.
double vk_arc_series(double x, double square) {
    double sum = 0.0;
    for (int n = 33; n > 0; n -= 2) sum = sum * square + 1.0 / double(n);
    return x * sum;
}

double vk_log(double x) {
    if (isnan(x) || x <= 0.0 || isinf(x)) return x == 0.0 ? -vk_infinity() : x < 0.0 ? vk_nan() : x;
    int exponent = int(unpackDouble2x32(x * (x < 1.0 ? 1.8446744073709552e19lf : 1.0)).y + 0x95f62u >> 20);
    exponent -= x < 1.0 ? 1087 : 1023;
    double mantissa = vk_scale(x, -exponent), s = (mantissa - 1.0) / (mantissa + 1.0);
    return double(exponent) * 0.6931471805599453lf + 2.0 * vk_arc_series(s, s * s);
}

double vk_log1p(double x) {
    double s = x / (2.0 + x);
    return x >= -0.5 && x <= 1.0 ? 2.0 * vk_arc_series(s, s * s) : vk_log(1.0 + x);
}

double vk_pow(double x, double y) {
    bool whole = y == floor(y);
    if (whole && y >= 0.0 && y < 64.0) {
        double power = 1.0;
        for (int bits = int(y); bits != 0; bits >>= 1, x *= x) if ((bits & 1) != 0) power *= x;
        return power;
    }
    if (x == 1.0 || x == -1.0 && isinf(y)) return 1.0;
    if (x < 0.0 && !whole && !isinf(x)) return vk_nan();
    double power = vk_exp(y * vk_log(abs(x)));
    return whole && y * 0.5 != floor(y * 0.5) ? vk_copy_sign(power, x) : power;
}

// Each half of x times each 24-bit digit of 2/pi is exact, and so can shed its whole turns.
double vk_reduce_large_angle(double x, out int quarters) {
    const int two_over_pi[] = int[](
        0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163, 0xabdebb,
        0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129, 0xa73ee8, 0x8235f5,
        0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c, 0x845f8b, 0xbdf928, 0x3b1ff8,
        0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf, 0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d,
        0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292, 0xea6bfb);
    double high = packDouble2x32(unpackDouble2x32(x) & uvec2(0xf8000000u, 0xffffffffu));
    precise dvec2 halves = dvec2(high, x - high);
    precise double total = 0.0;
    for (int digit = 0; digit < two_over_pi.length(); digit++) {
        halves /= 16777216.0;
        precise dvec2 part = halves * double(two_over_pi[digit]);
        part -= 4.0 * dvec2(vk_round(0.25 * part.x), vk_round(0.25 * part.y));
        total += part.x + part.y;
    }
    quarters = int(vk_round(total));
    return (total - vk_round(total)) * 1.5707963267948966lf;
}

dvec2 vk_sin_cos(double x) {
    double k = vk_round(abs(x) * 0.6366197723675814lf);
    precise double r = abs(x) - k * 1.5707963705062866lf + k * 4.371138828673793e-8lf
        + k * 1.7151245100058819e-15lf - k * 1.0562999066987428e-23lf;
    int quarters = int(k);
    if (abs(x) > 5e8) r = isinf(x) ? vk_nan() : vk_reduce_large_angle(abs(x), quarters);
    dvec2 series = dvec2(1.0);
    for (int n = 18; n > 0; n -= 2) series = 1.0 - series * r * r / dvec2(n * (n + 1), n * (n - 1));
    series.x *= r;
    dvec2 turned = ((quarters & 1) != 0 ? dvec2(series.y, -series.x) : series) * ((quarters & 2) != 0 ? -1.0 : 1.0);
    return dvec2(int(unpackDouble2x32(x).y) < 0 ? -turned.x : turned.x, turned.y);
}

double vk_sin(double x) { return vk_sin_cos(x).x; }

double vk_cos(double x) { return vk_sin_cos(x).y; }

double vk_tan(double x) { return vk_sin(x) / vk_cos(x); }

double vk_atan(double x) {
    double t = abs(x) > 1.0 ? 1.0 / abs(x) : abs(x);
    for (int halving = 0; halving < 2; halving++) t /= 1.0 + sqrt(1.0 + t * t);
    double angle = 4.0 * vk_arc_series(t, -t * t);
    return vk_copy_sign(abs(x) > 1.0 ? 1.5707963267948966lf - angle : angle, x);
}

double vk_asin(double x) {
    precise double cosine_squared = (1.0 - x) * (1.0 + x);
    return abs(x) > 1.0 ? vk_nan() : 2.0 * vk_atan(x / (1.0 + sqrt(cosine_squared)));
}

double vk_acos(double x) {
    return abs(x) > 1.0 ? vk_nan() : x == -1.0 ? 3.141592653589793lf : 2.0 * vk_atan(sqrt((1.0 - x) / (1.0 + x)));
}

double vk_cosh(double x) {
    double root = vk_exp(0.5 * abs(x));
    precise double larger = 0.5 * root * root;
    return larger + 0.25 / larger;
}

double vk_sinh(double x) { return vk_tanh(x) * vk_cosh(x); }

double vk_asinh(double x) {
    double t = abs(x);
    if (t > 1e8) return vk_copy_sign(vk_log(t) + 0.6931471805599453lf, x);
    return vk_copy_sign(vk_log1p(t + t * t / (1.0 + sqrt(1.0 + t * t))), x);
}

double vk_acosh(double x) {
    precise double excess = x - 1.0, sinh_squared = excess * (x + 1.0);
    return x < 1.0 ? vk_nan() : x > 1e8 ? vk_log(x) + 0.6931471805599453lf : vk_log1p(excess + sqrt(sinh_squared));
}

double vk_atanh(double x) { return 0.5 * (vk_log1p(x) - vk_log1p(-x)); }
