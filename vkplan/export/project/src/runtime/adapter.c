// Asking a physical device what it can do.
#include "adapter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_CORES 16
#define MOST_MATRIX_FORMS 256

// Declares a structure of properties, and fills it if the device knows it.
#define QUERY(name, Type, TYPE, is_known)                                              \
    VkPhysicalDevice##Type name = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE}; \
    if (is_known) query(adapter, &name)

static void query(const vkp_adapter *adapter, void *properties) {
    VkPhysicalDeviceProperties2 chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = properties};
    adapter->vk.GetPhysicalDeviceProperties2(adapter->handle, &chain);
}

static bool vkp_has_extension(const vkp_adapter *adapter, const char *name, uint32_t since) {
    if (adapter->version >= since) return true;
    for (uint32_t n = 0; n < adapter->extension_count; n++)
        if (strcmp(adapter->extensions[n].extensionName, name) == 0) return true;
    return false;
}

static bool vkp_examine(vkp_adapter *adapter, uint32_t instance_version, vkplan_error *error) {
    PFN_vkEnumerateDeviceExtensionProperties list = adapter->vk.EnumerateDeviceExtensionProperties;
    adapter->vk.GetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
    uint32_t version = (uint32_t)vkp_min(adapter->properties.apiVersion, instance_version);
    adapter->version = version - VK_API_VERSION_PATCH(version);
    if (adapter->version < VK_API_VERSION_1_1)
        return vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "the instance and the device must have Vulkan 1.1 or later");
    uint32_t *count = &adapter->extension_count;
    if (!vkp_succeeded(list(adapter->handle, NULL, count, NULL), "listing its extensions", error) ||
        !(adapter->extensions = vkp_allocate(*count, sizeof *adapter->extensions, error)) ||
        !vkp_succeeded(list(adapter->handle, NULL, count, adapter->extensions), "listing its extensions", error))
        return false;
    adapter->offered = vkp_offered_switches(adapter);
    return true;
}

// A device that sets several widths as one must offer the control at each.
static bool holds_for_halves(VkShaderFloatControlsIndependence independence, bool halves, bool singles, bool doubles) {
    return halves && (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL ||
                      (doubles && (singles || independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY)));
}

static uint32_t float_controls(const vkp_adapter *adapter, bool has_doubles) {
    QUERY(has, FloatControlsProperties, FLOAT_CONTROLS_PROPERTIES,
          vkp_has_extension(adapter, "VK_KHR_shader_float_controls", VK_API_VERSION_1_2));
    bool rounds = holds_for_halves(has.roundingModeIndependence, has.shaderRoundingModeRTEFloat16,
                                   has.shaderRoundingModeRTEFloat32, has.shaderRoundingModeRTEFloat64 || !has_doubles);
    bool keeps = holds_for_halves(has.denormBehaviorIndependence, has.shaderDenormPreserveFloat16,
                                  has.shaderDenormPreserveFloat32, has.shaderDenormPreserveFloat64 || !has_doubles);
    return (rounds ? VKP_ROUNDS_HALVES_EVENLY : 0) | (keeps ? VKP_KEEPS_TINY_HALVES : 0) |
           (has.shaderSignedZeroInfNanPreserveFloat16 ? VKP_KEEPS_SPECIAL_HALVES : 0) |
           (has.shaderSignedZeroInfNanPreserveFloat32 ? VKP_KEEPS_SPECIAL_SINGLES : 0) |
           (has.shaderSignedZeroInfNanPreserveFloat64 ? VKP_KEEPS_SPECIAL_DOUBLES : 0);
}

static void find_subgroups(const vkp_adapter *adapter, vkp_abilities *found) {
    bool can_pin = found->features & VKP_PINNED_SUBGROUPS;
    QUERY(usual, SubgroupProperties, SUBGROUP_PROPERTIES, true);
    QUERY(control, SubgroupSizeControlProperties, SUBGROUP_SIZE_CONTROL_PROPERTIES, can_pin);
    VkSubgroupFeatureFlags operations = VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    if (usual.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT && (usual.supportedOperations & operations) == operations)
        found->features |= VKP_SUBGROUP_SHUFFLE;
    if (can_pin ? control.minSubgroupSize == control.maxSubgroupSize : vkp_keeps_its_subgroup_size(found->vendor_id)) {
        found->subgroup_sizes = usual.subgroupSize;
    } else if (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) {
        found->subgroup_sizes = 2 * control.maxSubgroupSize - control.minSubgroupSize; // both are powers of two
        found->max_pinned_subgroups = control.maxComputeWorkgroupSubgroups;
    }
}

static bool has_types(vkp_matrix_form form, uint32_t factors, uint32_t sums) {
    return form.a_type == factors && form.b_type == factors && form.c_type == sums && form.result_type == sums &&
           form.scope == VKP_SUBGROUP_SCOPE && !form.saturates;
}

static uint64_t order_of(vkp_matrix_form form) { return (uint64_t)form.m << 40 | (uint64_t)form.n << 20 | form.k; }

static uint32_t list_matrix_forms(const vkp_adapter *adapter, const vkp_abilities *found, vkp_matrix_form *forms) {
    if (!(found->features & VKP_MATRICES) || !found->subgroup_sizes) return 0;
    QUERY(dot, ShaderIntegerDotProductProperties, SHADER_INTEGER_DOT_PRODUCT_PROPERTIES,
          vkp_has_extension(adapter, "VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3));
    uint32_t narrowest = found->subgroup_sizes & (0 - found->subgroup_sizes), count = MOST_MATRIX_FORMS;
    if (!vkp_has_sound_matrices(found->vendor_id, narrowest,
                                dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated))
        return 0;
    const char *name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";
    vkp_get_matrix_forms list = (vkp_get_matrix_forms)adapter->vk.GetInstanceProcAddr(adapter->instance, name);
    for (uint32_t n = 0; n < count; n++) forms[n] = (vkp_matrix_form){.sType = VKP_TYPE_MATRIX_PROPERTIES};
    return list && list(adapter->handle, &count, forms) >= 0 ? count : 0;
}

static void find_fragments(const vkp_adapter *adapter, vkp_abilities *found) {
    vkp_matrix_form forms[MOST_MATRIX_FORMS];
    uint32_t count = list_matrix_forms(adapter, found, forms), present = 0;
    uint64_t largest = 0;
    for (uint32_t n = 0; n < count && found->fragment_count < VKP_MOST_FRAGMENTS; n++) {
        vkp_matrix_form form = forms[n];
        bool is_bytes = has_types(form, VKP_SIGNED_BYTES, VKP_SIGNED_WORDS) && form.k % 16 == 0;
        if (!is_bytes && !has_types(form, VKP_HALVES, VKP_SINGLES)) continue;
        found->fragments[found->fragment_count++] = (vkp_fragment){form.m, form.n, form.k, is_bytes};
        present |= is_bytes ? VKP_INT8 : VKP_MATRICES;
        if (!is_bytes && order_of(form) > largest) largest = order_of(form);
    }
    for (uint32_t n = 0; n < count; n++)
        if (has_types(forms[n], VKP_BFLOATS, VKP_SINGLES) && order_of(forms[n]) == largest)
            present |= VKP_BF16_MATRICES;
    found->features &= ~(uint32_t)(VKP_MATRICES | VKP_INT8 | VKP_BF16_MATRICES) | (largest ? present : 0);
}

static uint32_t count_cores(const vkp_adapter *adapter) {
    QUERY(nv, ShaderSMBuiltinsPropertiesNV, SHADER_SM_BUILTINS_PROPERTIES_NV,
          vkp_has_extension(adapter, "VK_NV_shader_sm_builtins", VKP_NEVER));
    QUERY(amd, ShaderCorePropertiesAMD, SHADER_CORE_PROPERTIES_AMD,
          vkp_has_extension(adapter, "VK_AMD_shader_core_properties", VKP_NEVER));
    uint32_t units = amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray;
    return nv.shaderSMCount ? nv.shaderSMCount : units ? units : USUAL_CORES;
}

static vkp_limits limits_of(const vkp_adapter *adapter) {
    const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
    const uint32_t *counts = limits->maxComputeWorkGroupCount;
    QUERY(memory, Maintenance3Properties, MAINTENANCE_3_PROPERTIES, true);
    return (vkp_limits){
        .max_invocations = vkp_least(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .max_shared_bytes = limits->maxComputeSharedMemorySize,
        .max_workgroups = vkp_least(counts[0], vkp_least(counts[1], counts[2])),
        // Larger buffers need more than the allocation limit.
        .max_allocation_bytes = vkp_least(memory.maxMemoryAllocationSize, UINT64_C(1) << 32),
        .max_binding_bytes = vkp_least(limits->maxStorageBufferRange, UINT64_C(1) << 31),
        .max_storage_buffers = limits->maxPerStageDescriptorStorageBuffers,
        .max_storage_images = limits->maxPerStageDescriptorStorageImages,
        .max_sampled_images = limits->maxPerStageDescriptorSampledImages,
        .max_image_extent = limits->maxImageDimension2D,
    };
}

static void vkp_find_abilities(vkp_adapter *adapter, uint32_t switches) {
    vkp_abilities *found = &adapter->abilities;
    memset(found, 0, sizeof *found); // its padding too, since its bytes identify the driver in the cache
    QUERY(driver, DriverProperties, DRIVER_PROPERTIES,
          vkp_has_extension(adapter, "VK_KHR_driver_properties", VK_API_VERSION_1_2));
    snprintf(found->driver, sizeof found->driver, "%s %s", driver.driverName, driver.driverInfo);
    found->vendor_id = adapter->properties.vendorID;
    found->cores = count_cores(adapter);
    found->limits = limits_of(adapter);
    uint32_t off = vkp_features_switched_off(adapter, switches), switchable = vkp_features_switched_off(adapter, 0);
    bool has_doubles = !(vkp_features_switched_off(adapter, adapter->offered) & VKP_FLOAT64);
    found->features = ((switchable & ~(uint32_t)VKP_FLOAT_CONTROLS) | float_controls(adapter, has_doubles)) & ~off;
    find_subgroups(adapter, found);
    find_fragments(adapter, found);
    vkp_add_family_facts(found);
}
