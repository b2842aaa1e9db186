// The features and extensions that are enabled as a device is made. Others, such as robust access, cost time.
#include <string.h>

#include "adapter.h"

#define EVERY_VARIANT 0

typedef struct feature_switch {
    uint32_t serves;   // the plan's features that are of no use without it
    bool is_companion; // or rather, that may use it if the device offers it
    const char *extension;
    uint32_t since;
    const char *name; // NULL for a bare extension
    VkStructureType type;
    size_t offset;
    VkStructureType version_type; // an application may set it in the structure of its version instead
    size_t version_offset;
} feature_switch;

#define BASIC(name)                                                                \
    NULL, VK_API_VERSION_1_0, #name, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, \
        offsetof(VkPhysicalDeviceFeatures2, features.name), 0, 0
#define CORE(minor, extension, Stem, STEM, name)                                                     \
    extension, VK_API_VERSION_1_##minor, #name, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##STEM##_FEATURES, \
        offsetof(VkPhysicalDevice##Stem##Features, name),                                            \
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_##minor##_FEATURES,                               \
        offsetof(VkPhysicalDeviceVulkan1##minor##Features, name)
#define NEWER(extension, type, place, name) extension, VKP_NEVER, #name, type, offsetof(vkp_flags, flags[place]), 0, 0
#define BARE(extension, since) extension, since, NULL, 0, 0, 0, 0

#define SMALL_TYPES(name) CORE(2, "VK_KHR_shader_float16_int8", ShaderFloat16Int8, SHADER_FLOAT16_INT8, name)
#define MEMORY_MODEL(name) CORE(2, "VK_KHR_vulkan_memory_model", VulkanMemoryModel, VULKAN_MEMORY_MODEL, name)
#define SUBGROUPS(name) CORE(3, "VK_EXT_subgroup_size_control", SubgroupSizeControl, SUBGROUP_SIZE_CONTROL, name)
#define BFLOATS(place, name) NEWER("VK_KHR_shader_bfloat16", VKP_TYPE_BFLOAT16_FEATURES, place, name)

static const feature_switch SWITCHES[] = {
    {VKP_FLOAT64, false, BASIC(shaderFloat64)},
    {VKP_INT64, false, BASIC(shaderInt64)},
    {VKP_STORAGE_16BIT | VKP_BF16_MATRICES, true, BASIC(shaderInt16)},
    {VKP_STORAGE_16BIT, false, CORE(1, "VK_KHR_16bit_storage", 16BitStorage, 16BIT_STORAGE, storageBuffer16BitAccess)},
    {VKP_STORAGE_8BIT, false, CORE(2, "VK_KHR_8bit_storage", 8BitStorage, 8BIT_STORAGE, storageBuffer8BitAccess)},
    {VKP_INT64_ATOMICS, false,
     CORE(2, "VK_KHR_shader_atomic_int64", ShaderAtomicInt64, SHADER_ATOMIC_INT64, shaderBufferInt64Atomics)},
    {VKP_FLOAT16 | VKP_MATRICES, false, SMALL_TYPES(shaderFloat16)},
    {VKP_INT8, false, SMALL_TYPES(shaderInt8)},
    {VKP_FLOAT16 | VKP_INT8 | VKP_INT64, true,
     CORE(2, "VK_KHR_shader_subgroup_extended_types", ShaderSubgroupExtendedTypes, SHADER_SUBGROUP_EXTENDED_TYPES,
          shaderSubgroupExtendedTypes)},
    {VKP_MATRICES, false, MEMORY_MODEL(vulkanMemoryModel)},
    {VKP_MATRICES, true, MEMORY_MODEL(vulkanMemoryModelDeviceScope)},
    {VKP_PINNED_SUBGROUPS, false, SUBGROUPS(subgroupSizeControl)},
    {VKP_FULL_SUBGROUPS, false, SUBGROUPS(computeFullSubgroups)},
    {VKP_DOT_PRODUCTS, false,
     CORE(3, "VK_KHR_shader_integer_dot_product", ShaderIntegerDotProduct, SHADER_INTEGER_DOT_PRODUCT,
          shaderIntegerDotProduct)},
    {VKP_UNCHECKED_ACCESS, false,
     NEWER("VK_EXT_pipeline_robustness", VKP_TYPE_ROBUSTNESS_FEATURES, 0, pipelineRobustness)},
    {VKP_MATRICES, false, NEWER("VK_KHR_cooperative_matrix", VKP_TYPE_MATRIX_FEATURES, 0, cooperativeMatrix)},
    {VKP_BF16_MATRICES, false, BFLOATS(0, shaderBFloat16Type)},
    {VKP_BF16_MATRICES, false, BFLOATS(2, shaderBFloat16CooperativeMatrix)},
    {VKP_FLOAT_CONTROLS, false, BARE("VK_KHR_shader_float_controls", VK_API_VERSION_1_2)},
    {EVERY_VARIANT, false, BARE("VK_KHR_portability_subset", VKP_NEVER)},
};

#define EACH_SWITCH(each) for (const feature_switch *each = SWITCHES; each < SWITCHES + VKP_COUNT_OF(SWITCHES); each++)

static uint32_t bit_of(const feature_switch *each) { return 1u << (each - SWITCHES); }

static bool is_set(const void *structure, size_t offset) {
    VkBool32 flag;
    memcpy(&flag, (const char *)structure + offset, sizeof flag);
    return flag;
}

static bool is_among(const char *name, const char *const *names, uint32_t count) {
    while (count--)
        if (strcmp(names[count], name) == 0) return true;
    return false;
}

static bool is_offered(const vkp_adapter *adapter, const feature_switch *each) {
    if (!vkp_has_extension(adapter, each->extension, each->since)) return false;
    if (!each->name) return true;
    vkp_flags flags = {.sType = each->type};
    VkPhysicalDeviceFeatures2 query = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    bool is_basic = each->type == query.sType;
    query.pNext = is_basic ? NULL : &flags;
    adapter->vk.GetPhysicalDeviceFeatures2(adapter->handle, &query);
    return is_basic ? is_set(&query, each->offset) : is_set(&flags, each->offset);
}

static bool is_enabled(const vkp_adapter *adapter, const feature_switch *each, const VkDeviceCreateInfo *info) {
    bool is_core = adapter->version >= each->since;
    if (!is_core && !is_among(each->extension, info->ppEnabledExtensionNames, info->enabledExtensionCount))
        return false;
    if (!each->name) return true;
    if (each->type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2 && info->pEnabledFeatures)
        return is_set(info->pEnabledFeatures, each->offset - offsetof(VkPhysicalDeviceFeatures2, features));
    VkBaseInStructure head;
    for (const void *link = info->pNext; link; link = head.pNext) {
        memcpy(&head, link, sizeof head);
        if (head.sType == each->type) return is_set(link, each->offset);
        if (each->version_offset && head.sType == each->version_type) return is_set(link, each->version_offset);
    }
    return false;
}

static uint32_t vkp_offered_switches(const vkp_adapter *adapter) {
    uint32_t switches = 0;
    EACH_SWITCH(each) switches |= is_offered(adapter, each) ? bit_of(each) : 0;
    return switches;
}

static uint32_t vkp_enabled_switches(const vkp_adapter *adapter, const VkDeviceCreateInfo *info) {
    uint32_t switches = 0;
    EACH_SWITCH(each) switches |= is_enabled(adapter, each, info) ? bit_of(each) : 0;
    return switches & adapter->offered;
}

static uint32_t vkp_switches_for(const vkp_adapter *adapter, uint32_t features) {
    uint32_t switches = 0;
    EACH_SWITCH(each) switches |= each->serves == EVERY_VARIANT || each->serves & features ? bit_of(each) : 0;
    return switches & adapter->offered;
}

static uint32_t vkp_features_switched_off(const vkp_adapter *adapter, uint32_t switches) {
    uint32_t features = 0;
    EACH_SWITCH(each) {
        bool matters = !each->is_companion || adapter->offered & bit_of(each);
        if (matters && !(switches & bit_of(each))) features |= each->serves;
    }
    return features;
}

static vkp_flags *link_of_type(vkp_flags *chain, VkStructureType type) {
    while (chain->sType != type && chain->pNext) chain = chain->pNext;
    if (chain->sType == type) return chain;
    chain[1].sType = type;
    return chain->pNext = &chain[1];
}

static void vkp_request_switches(const vkp_adapter *adapter, uint32_t switches, vkp_request *request) {
    memset(request, 0, sizeof *request);
    vkplan_needs *needs = &request->needs;
    needs->extensions = request->extensions;
    needs->feature_names = request->feature_names;
    needs->features = (const void *)request->chain;
    request->chain[0].sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    EACH_SWITCH(each) {
        if (!(switches & bit_of(each))) continue;
        if (adapter->version < each->since && !is_among(each->extension, needs->extensions, needs->extension_count))
            request->extensions[needs->extension_count++] = each->extension;
        if (!each->name) continue;
        request->feature_names[needs->feature_count++] = each->name;
        vkp_flags *link = link_of_type(request->chain, each->type);
        link->flags[(each->offset - offsetof(vkp_flags, flags)) / sizeof(VkBool32)] = VK_TRUE;
    }
}
