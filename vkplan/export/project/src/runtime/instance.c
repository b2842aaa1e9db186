// Finding the loader and a physical device.
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "system.h"

#define NEWEST_VERSION VK_API_VERSION_1_3
#define MOST_DEVICES 32
#define MOST_QUEUE_FAMILIES 32
#define PORTABILITY "VK_KHR_portability_enumeration"
#define INSTALL_A_DRIVER "install your GPU's Vulkan driver"

#define GLOBAL(name) ((PFN_vk##name)adapter->vk.GetInstanceProcAddr(NULL, "vk" #name))

static const VkPhysicalDeviceType BEST_FIRST[] = {
    VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,  VK_PHYSICAL_DEVICE_TYPE_OTHER,
    VK_PHYSICAL_DEVICE_TYPE_CPU,
};

static bool find_loader(vkp_adapter *adapter, PFN_vkGetInstanceProcAddr given, vkplan_error *error) {
    adapter->vk.GetInstanceProcAddr = given ? given : vkp_find_loader();
    return adapter->vk.GetInstanceProcAddr ||
           vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "no Vulkan loader was found; " INSTALL_A_DRIVER);
}

static bool find_functions(vkp_adapter *adapter, vkplan_error *error) {
    bool has_all = true;
#define FIND_OF_INSTANCE(name) \
    has_all &=                 \
        (adapter->vk.name = (PFN_vk##name)adapter->vk.GetInstanceProcAddr(adapter->instance, "vk" #name)) != NULL;
    VKP_INSTANCE_FUNCTIONS(FIND_OF_INSTANCE)
    return has_all || vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "the instance must have Vulkan 1.1 or later");
}

static bool vkp_borrow_adapter(vkp_adapter *adapter, const vkplan_vulkan *vulkan, vkplan_error *error) {
    if (!vulkan || !vulkan->instance || !vulkan->physical_device || !vulkan->api_version)
        return vkp_fail(error, VKPLAN_ERROR_ARGUMENT, "give the instance, its api_version and the physical device");
    adapter->instance = vulkan->instance;
    adapter->handle = vulkan->physical_device;
    return find_loader(adapter, vulkan->get_instance_proc_addr, error) && find_functions(adapter, error) &&
           vkp_examine(adapter, vulkan->api_version, error);
}

// Without this extension, the loader hides drivers such as MoltenVK.
static bool offers_portability(const vkp_adapter *adapter) {
    PFN_vkEnumerateInstanceExtensionProperties list = GLOBAL(EnumerateInstanceExtensionProperties);
    uint32_t count = 0;
    VkExtensionProperties *offered = list(NULL, &count, NULL) >= 0 ? calloc(count + 1, sizeof *offered) : NULL;
    bool is_offered = false;
    if (offered && list(NULL, &count, offered) >= 0)
        while (count--) is_offered |= strcmp(offered[count].extensionName, PORTABILITY) == 0;
    free(offered);
    return is_offered;
}

static bool make_instance(vkp_adapter *adapter, vkplan_error *error) {
    bool is_portable = offers_portability(adapter);
    const char *extension = PORTABILITY;
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "vkplan", .apiVersion = NEWEST_VERSION};
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = is_portable ? VKP_ENUMERATE_PORTABILITY : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = is_portable,
        .ppEnabledExtensionNames = &extension,
    };
    VkInstance instance;
    VkResult result = GLOBAL(CreateInstance)(&info, NULL, &instance);
    if (result != VK_SUCCESS)
        return vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED,
                        "no working Vulkan driver was found (VkResult %d); " INSTALL_A_DRIVER, (int)result);
    adapter->instance = instance;
    return find_functions(adapter, error);
}

static uint32_t computing_family(const vkp_adapter *adapter, VkPhysicalDevice handle) {
    VkQueueFamilyProperties families[MOST_QUEUE_FAMILIES];
    uint32_t count = MOST_QUEUE_FAMILIES;
    adapter->vk.GetPhysicalDeviceQueueFamilyProperties(handle, &count, families);
    for (uint32_t n = 0; n < count; n++)
        if (families[n].queueFlags & VK_QUEUE_COMPUTE_BIT) return n;
    return VKP_NONE;
}

typedef struct candidate {
    VkPhysicalDevice handle;
    uint32_t queue_family;
    char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE];
} candidate;

static uint32_t list_best_first(const vkp_adapter *adapter, candidate *found) {
    VkPhysicalDevice handles[MOST_DEVICES];
    uint32_t count = MOST_DEVICES, usable = 0;
    if (adapter->vk.EnumeratePhysicalDevices(adapter->instance, &count, handles) < 0) return 0;
    for (size_t kind = 0; kind < VKP_COUNT_OF(BEST_FIRST); kind++) {
        for (uint32_t n = 0; n < count; n++) {
            VkPhysicalDeviceProperties properties;
            adapter->vk.GetPhysicalDeviceProperties(handles[n], &properties);
            if (properties.deviceType != BEST_FIRST[kind] || properties.apiVersion < VK_API_VERSION_1_1) continue;
            found[usable].handle = handles[n];
            found[usable].queue_family = computing_family(adapter, handles[n]);
            memcpy(found[usable].name, properties.deviceName, sizeof properties.deviceName);
            usable += found[usable].queue_family != VKP_NONE;
        }
    }
    return usable;
}

static bool contains_in_any_case(const char *text, const char *part) {
    for (;; text++) {
        size_t same = 0;
        while (part[same] && tolower((unsigned char)text[same]) == tolower((unsigned char)part[same])) same++;
        if (!part[same]) return true;
        if (!*text) return false;
    }
}

static uint32_t pick(const candidate *found, uint32_t count, const char *choice) {
    for (uint32_t n = 0; n < count; n++) {
        char index[16];
        snprintf(index, sizeof index, "%" PRIu32, n);
        if (strcmp(index, choice) == 0) return n;
    }
    // One digit is an index that is out of range, but "4090" is part of a name.
    if (isdigit((unsigned char)choice[0]) && !choice[1]) return VKP_NONE;
    for (uint32_t n = 0; n < count; n++)
        if (contains_in_any_case(found[n].name, choice)) return n;
    return VKP_NONE;
}

static bool vkp_choose_adapter(vkp_adapter *adapter, const char *choice, uint32_t *queue_family, vkplan_error *error) {
    char variable[VKP_PATH_BYTES];
    if (!choice) choice = vkp_get_variable("VKPLAN_DEVICE", variable) ? variable : "";
    if (!find_loader(adapter, NULL, error) || !make_instance(adapter, error)) return false;
    candidate found[MOST_DEVICES];
    uint32_t count = list_best_first(adapter, found), chosen = pick(found, count, choice);
    if (!count) return vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "no Vulkan 1.1 device was found; " INSTALL_A_DRIVER);
    if (chosen == VKP_NONE) {
        vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "there is no Vulkan device '%s'; choose from", choice);
        for (uint32_t n = 0; n < count; n++) vkp_explain(error, n ? ", " : " ", "%" PRIu32 " (%s)", n, found[n].name);
        return false;
    }
    adapter->handle = found[chosen].handle;
    *queue_family = found[chosen].queue_family;
    return vkp_examine(adapter, NEWEST_VERSION, error);
}
