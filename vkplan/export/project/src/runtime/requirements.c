// Refusing a variant that needs more than a device has.
#include <inttypes.h>
#include <string.h>

#include "adapter.h"

#define NAME_OF(name, text) text,
static const char *const FEATURE_NAMES[] = {VKP_FEATURES(NAME_OF)};

// 0 for one that this runtime does not know.
static uint32_t feature_named(const char *name) {
    for (uint32_t n = 0; n < VKP_FEATURE_COUNT; n++)
        if (strcmp(name, FEATURE_NAMES[n]) == 0) return 1u << n;
    return 0;
}

static uint32_t vkp_features_of(const vkp_variant *variant) {
    uint32_t features = 0;
    for (uint32_t n = 0; n < variant->features_count; n++) features |= feature_named(variant->features[n]);
    return features;
}

static bool vkp_has_fragment(const vkp_abilities *abilities, vkp_fragment wanted) {
    for (uint32_t n = 0; n < abilities->fragment_count; n++) {
        vkp_fragment each = abilities->fragments[n];
        if (each.m == wanted.m && each.n == wanted.n && each.k == wanted.k && each.is_bytes == wanted.is_bytes)
            return true;
    }
    return false;
}

static void list_missing_features(const vkp_variant *variant, const vkp_abilities *device, vkplan_error *lacks) {
    for (uint32_t n = 0; n < variant->features_count; n++)
        if (!(device->features & feature_named(variant->features[n])))
            vkp_explain(lacks, ", ", "%s", variant->features[n]);
    for (uint32_t n = 0; n < variant->fragments_count && device->features & VKP_MATRICES; n++) {
        vkp_fragment each = variant->fragments[n];
        if (!vkp_has_fragment(device, each))
            vkp_explain(lacks, ", ", "%" PRIu32 "x%" PRIu32 "x%" PRIu32 " cooperative matrices%s", each.m, each.n,
                        each.k, each.is_bytes ? " of int8" : "");
    }
}

static void list_missing_subgroups(const vkp_variant *variant, const vkp_abilities *device, vkplan_error *lacks) {
    uint32_t missing_size = 0, most = 0;
    for (uint32_t n = 0; n < variant->shaders_count; n++) {
        vkp_shader shader = variant->shaders[n];
        if (!shader.subgroup_size) continue;
        if (!(device->subgroup_sizes & shader.subgroup_size)) missing_size = shader.subgroup_size;
        else most = (uint32_t)vkp_max(most, shader.invocations / shader.subgroup_size);
    }
    if (missing_size) vkp_explain(lacks, ", ", "subgroups of %" PRIu32, missing_size);
    if (device->max_pinned_subgroups && most > device->max_pinned_subgroups)
        vkp_explain(lacks, ", ", "%" PRIu32 " subgroups in a workgroup", most);
}

static void list_limit(const char *name, uint64_t need, uint64_t limit, vkplan_error *lacks) {
    if (need > limit) vkp_explain(lacks, ", ", "%s of %" PRIu64 " (it has %" PRIu64 ")", name, need, limit);
}

static void list_exceeded_limits(const vkp_limits *needs, const vkp_limits *limits, vkplan_error *lacks) {
#define LIMIT(name) list_limit(#name, needs->name, limits->name, lacks)
    LIMIT(max_invocations);
    LIMIT(max_shared_bytes);
    LIMIT(max_workgroups);
    LIMIT(max_allocation_bytes);
    LIMIT(max_binding_bytes);
    LIMIT(max_storage_buffers);
    LIMIT(max_storage_images);
    LIMIT(max_sampled_images);
    LIMIT(max_image_extent);
}

static uint32_t newest_spirv(uint32_t vulkan) {
    return vulkan >= VK_API_VERSION_1_3 ? 0x10600 : vulkan >= VK_API_VERSION_1_2 ? 0x10500 : 0x10300;
}

static bool vkp_suits(const vkp_variant *variant, const vkp_adapter *adapter, bool is_named, vkplan_error *error) {
    const vkp_abilities *device = &adapter->abilities;
    vkplan_error lacks = {VKPLAN_OK, ""};
    list_missing_features(variant, device, &lacks);
    list_missing_subgroups(variant, device, &lacks);
    list_exceeded_limits(&variant->limits, &device->limits, &lacks);
    if (variant->spirv_version > newest_spirv(adapter->version))
        vkp_explain(&lacks, ", ", "SPIR-V 1.%" PRIu32, variant->spirv_version >> 8 & 0xFF);
    if (lacks.message[0]) return vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "the device lacks %s", lacks.message);
    if (!is_named && vkp_model.variants_count > 1 && variant->vendor_id && variant->vendor_id != device->vendor_id)
        return vkp_fail(error, VKPLAN_ERROR_UNSUPPORTED, "it is for another vendor's devices");
    return true;
}
