// The operators of a plan's formulas. No value is below -INT64_MAX, so every division is defined.
#include "../plan.h"

int64_t vkp_add(int64_t a, int64_t b, bool *fits) {
    if (b > 0 ? a <= INT64_MAX - b : a >= -INT64_MAX - b) return a + b;
    *fits = false;
    return 0;
}

static uint64_t magnitude(int64_t a) { return a < 0 ? 0 - (uint64_t)a : (uint64_t)a; }

int64_t vkp_mul(int64_t a, int64_t b, bool *fits) {
    if (b == 0 || magnitude(a) <= INT64_MAX / magnitude(b)) return a * b;
    *fits = false;
    return 0;
}

// A zero divisor gives zero, since both arms of a choice are evaluated.
int64_t vkp_floordiv(int64_t a, int64_t b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }

int64_t vkp_mod(int64_t a, int64_t b) {
    int64_t rest = b ? a % b : 0;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t vkp_min(int64_t a, int64_t b) { return a < b ? a : b; }

int64_t vkp_max(int64_t a, int64_t b) { return a > b ? a : b; }
