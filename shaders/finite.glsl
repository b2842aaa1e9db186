// A quick way of summing may overflow, or meet infinity with its opposite, where the plain way would not. So a kernel
// that takes one sums again, plainly, whatever has not come out finite. Bits show that even under fast maths.
bool are_finite(float totals[WIDTH]) {
    uint largest = 0u;
    [[unroll]] for (int lane = 0; lane < WIDTH; ++lane) largest = max(largest, floatBitsToUint(totals[lane]) << 1);
    return largest < 0xff000000u;
}
