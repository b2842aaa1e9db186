// A logical device and its queue, made here or lent by the application.
#ifndef VKP_DEVICE_H
#define VKP_DEVICE_H

#include "adapter.h"

typedef struct vkp_device {
    vkp_adapter adapter;
    VkDevice handle;
    VkQueue queue;
    uint32_t queue_family;
    bool is_lent;
    VkPhysicalDeviceMemoryProperties memory;
} vkp_device;

// The device starts as zeros, and needs closing even if this fails.
static bool vkp_open_device(vkp_device *device, const vkplan_options *options, vkplan_error *error);
static void vkp_close_device(vkp_device *device);

// instance.c
static bool vkp_borrow_adapter(vkp_adapter *adapter, const vkplan_vulkan *vulkan, vkplan_error *error);
static bool vkp_choose_adapter(vkp_adapter *adapter, const char *choice, uint32_t *queue_family, vkplan_error *error);

#endif
