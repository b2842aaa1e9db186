// Sums on counts of bytes.
#ifndef VKP_ARITHMETIC_H
#define VKP_ARITHMETIC_H

#include <stdint.h>

#define VKP_COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline uint64_t vkp_least(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t vkp_most(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t vkp_round_up(uint64_t a, uint64_t multiple) { return (a + multiple - 1) / multiple * multiple; }

#endif
