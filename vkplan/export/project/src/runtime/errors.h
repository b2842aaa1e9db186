// Failing with a message. Functions that can fail return false, and leave the reason in a vkplan_error.
#ifndef VKP_ERRORS_H
#define VKP_ERRORS_H

#include "../plan.h"

#if defined(__GNUC__) && !defined(_WIN32)
#define VKP_FORMATS(place) __attribute__((format(printf, place, place + 1)))
#else
#define VKP_FORMATS(place)
#endif

// Keeps the first failure, since later ones follow from it. Returns false.
VKP_FORMATS(3) static bool vkp_fail(vkplan_error *error, vkplan_status status, const char *format, ...);

// Adds to the message, after the separator unless it is empty.
VKP_FORMATS(3) static void vkp_explain(vkplan_error *error, const char *separator, const char *format, ...);

static bool vkp_succeeded(VkResult result, const char *doing, vkplan_error *error);

// Zeroed memory, even for a count of 0, or NULL.
static void *vkp_allocate(uint64_t count, size_t size, vkplan_error *error);

// Ends a public function: moves any failure to the caller's `error`, which may be NULL.
static vkplan_status vkp_report(vkplan_error *failure, vkplan_error *error);

#endif
