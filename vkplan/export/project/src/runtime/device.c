#include "device.h"

#include <stdlib.h>
#include <string.h>

// Asks for what any variant that suits the device would use, since only a load shows which is taken.
static void request_for_model(vkp_adapter *adapter, bool is_named, vkp_request *request) {
    uint32_t features = VKP_PIPELINE_FEATURES | VKP_FLOAT_CONTROLS; // a family's facts follow from those too
    vkp_find_abilities(adapter, adapter->offered);
    for (uint32_t n = 0; n < vkp_model.variants_count; n++) {
        const vkp_variant *variant = vkp_model.variants[n];
        vkplan_error ignored = {VKPLAN_OK, ""};
        if (vkp_suits(variant, adapter, is_named, &ignored)) features |= vkp_features_of(variant);
    }
    vkp_request_switches(adapter, vkp_switches_for(adapter, features), request);
}

vkplan_status vkplan_get_needs(const vkplan_vulkan *vulkan, vkplan_needs **needs, vkplan_error *error) {
    vkplan_error failure = {VKPLAN_OK, ""};
    vkp_adapter adapter = {.instance = NULL};
    vkp_request *request = NULL;
    if (vkp_borrow_adapter(&adapter, vulkan, &failure) && (request = vkp_allocate(1, sizeof *request, &failure)))
        request_for_model(&adapter, false, request);
    free(adapter.extensions);
    *needs = request ? &request->needs : NULL;
    return vkp_report(&failure, error);
}

void vkplan_free_needs(vkplan_needs *needs) { free(needs); }

static bool borrow_device(vkp_device *device, const vkplan_vulkan *vulkan, vkplan_error *error) {
    device->is_lent = true;
    if (!vulkan->device || !vulkan->device_info || !vulkan->queue)
        return vkp_fail(error, VKPLAN_ERROR_ARGUMENT, "give the device, its device_info and a queue");
    if (!vkp_borrow_adapter(&device->adapter, vulkan, error)) return false;
    vkp_find_abilities(&device->adapter, vkp_enabled_switches(&device->adapter, vulkan->device_info));
    device->handle = vulkan->device;
    device->queue = vulkan->queue;
    device->queue_family = vulkan->queue_family;
    return true;
}

static bool make_device(vkp_device *device, const vkplan_options *options, vkplan_error *error) {
    vkp_adapter *adapter = &device->adapter;
    if (!vkp_choose_adapter(adapter, options->device, &device->queue_family, error)) return false;
    vkp_request request;
    request_for_model(adapter, options->variant != NULL, &request);
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = device->queue_family,
        .queueCount = 1,
        .pQueuePriorities = &priority,
    };
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = request.needs.features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = request.needs.extension_count,
        .ppEnabledExtensionNames = request.needs.extensions,
    };
    VkDevice handle;
    if (!vkp_succeeded(adapter->vk.CreateDevice(adapter->handle, &info, NULL, &handle), "starting", error))
        return false;
    device->handle = handle;
    return true;
}

static bool vkp_open_device(vkp_device *device, const vkplan_options *options, vkplan_error *error) {
    vkp_functions *vk = &device->adapter.vk;
    if (!(options->vulkan ? borrow_device(device, options->vulkan, error) : make_device(device, options, error)))
        return false;
#define FIND_FUNCTION(name) vk->name = (PFN_vk##name)vk->GetDeviceProcAddr(device->handle, "vk" #name);
    VKP_DEVICE_FUNCTIONS(FIND_FUNCTION)
    if (!device->is_lent) vk->GetDeviceQueue(device->handle, device->queue_family, 0, &device->queue);
    vk->GetPhysicalDeviceMemoryProperties(device->adapter.handle, &device->memory);
    return true;
}

static void vkp_close_device(vkp_device *device) {
    vkp_adapter *adapter = &device->adapter;
    if (!device->is_lent && device->handle) adapter->vk.DestroyDevice(device->handle, NULL);
    if (!device->is_lent && adapter->instance) adapter->vk.DestroyInstance(adapter->instance, NULL);
    free(adapter->extensions);
    memset(device, 0, sizeof *device);
}
