#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool vkp_fail(vkplan_error *error, vkplan_status status, const char *format, ...) {
    if (error->status == VKPLAN_OK) {
        va_list arguments;
        va_start(arguments, format);
        error->status = status;
        vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return false;
}

static void vkp_explain(vkplan_error *error, const char *separator, const char *format, ...) {
    char *message = error->message;
    size_t length = strlen(message);
    while (length && *separator && length + 1 < sizeof error->message) message[length++] = *separator++;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof error->message - length, format, arguments);
    va_end(arguments);
}

static bool vkp_succeeded(VkResult result, const char *doing, vkplan_error *error) {
    if (result >= 0) return true;
    if (result == VK_ERROR_DEVICE_LOST)
        return vkp_fail(error, VKPLAN_ERROR_LOST, "the device was lost while %s (it was reset or it faulted)", doing);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY)
        return vkp_fail(error, VKPLAN_ERROR_MEMORY, "the device ran out of memory while %s", doing);
    return vkp_fail(error, VKPLAN_ERROR_DEVICE, "the device failed while %s: VkResult %d", doing, (int)result);
}

static void *vkp_allocate(uint64_t count, size_t size, vkplan_error *error) {
    void *memory = count <= SIZE_MAX / size ? calloc(count ? (size_t)count : 1, size) : NULL;
    if (!memory) vkp_fail(error, VKPLAN_ERROR_MEMORY, "the host ran out of memory");
    return memory;
}

static vkplan_status vkp_report(vkplan_error *failure, vkplan_error *error) {
    vkplan_status status = failure->status;
    if (error) {
        error->status = status;
        strcpy(error->message, status == VKPLAN_OK ? "" : failure->message);
    }
    failure->status = VKPLAN_OK;
    return status;
}
