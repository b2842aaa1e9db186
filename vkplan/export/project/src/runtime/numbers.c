// Reading and writing the types of number that C99 lacks.
#include <string.h>

#include "session.h"

static float single_of(uint32_t bits) {
    float single;
    memcpy(&single, &bits, sizeof single);
    return single;
}

static float vkp_from_half(uint16_t half) {
    uint32_t exponent = half >> 10 & 0x1F, fraction = half & 0x3FF, sign = (uint32_t)(half & 0x8000) << 16;
    if (exponent == 0) return (sign ? -0x1p-24f : 0x1p-24f) * (float)fraction;
    return single_of(sign | (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | fraction << 13);
}

// To the nearest, and of two to the even one.
static uint32_t rounded_off(uint32_t bits, uint32_t count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t vkp_to_half(float single) {
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    uint32_t magnitude = bits & 0x7FFFFFFF, exponent = magnitude >> 23, half = 0;
    if (magnitude > 0x7F800000) half = 0x7E00 | (magnitude >> 13 & 0x3FF);
    else if (exponent >= 143) half = 0x7C00;
    else if (exponent >= 113) half = rounded_off(magnitude - (112u << 23), 13);
    else if (exponent >= 102) half = rounded_off((magnitude & 0x7FFFFF) | 0x800000, 126 - exponent);
    return (uint16_t)((bits >> 16 & 0x8000) | half);
}

// For the types whose values a sample may hold.
static double vkp_element_as_double(const vkp_port *port, const uint8_t *element) {
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * port->itemsize - 1);
    double wide;
    memcpy(&bits, element, port->itemsize);
    memcpy(&wide, &bits, sizeof wide);
    if (strcmp(port->type, "bfloat16") == 0) return single_of((uint32_t)bits << 16);
    if (port->type[0] == 'f')
        return port->itemsize == 2   ? vkp_from_half((uint16_t)bits)
               : port->itemsize == 4 ? single_of((uint32_t)bits)
                                     : wide;
    return port->type[0] == 'i' && bits & sign ? -(double)((~bits & (sign - 1)) + 1) : (double)bits;
}
