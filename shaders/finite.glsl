// A quick way of summing may overflow, or meet infinity with its opposite, where the plain way would not. So a kernel
// that takes one sums again, plainly, whatever has not come out finite. Bits show that even under fast maths.
bool are_finite(float totals[WIDTH]) {
    uint largest = 0u;
    [[unroll]] for (int lane = 0; lane < WIDTH; ++lane) largest = max(largest, floatBitsToUint(totals[lane]) << 1);
    return largest < 0xff000000u;
}

// `terms` gives the products of a vector of outputs at `k`, for each of DEPTH.
#define SUM_PLAINLY_UNLESS_FINITE(totals, terms) \
    if (!are_finite(totals)) { \
        mat2x4 plain = mat2x4(0.0); \
        [[dont_unroll]] for (int k = 0; k < DEPTH; ++k) plain += terms; \
        [[unroll]] for (int lane = 0; lane < WIDTH; ++lane) totals[lane] = plain[lane / 4][lane % 4]; \
    }
