// A physical device: what it offers, what is switched on, and what a variant can therefore rely on.
#ifndef VKP_ADAPTER_H
#define VKP_ADAPTER_H

#include "bindings.h"

// The features that a plan may name.
#define VKP_FEATURES(X)                                               \
    X(FLOAT16, "shaderFloat16")                                       \
    X(FLOAT64, "shaderFloat64")                                       \
    X(INT8, "shaderInt8")                                             \
    X(INT64, "shaderInt64")                                           \
    X(INT64_ATOMICS, "shaderBufferInt64Atomics")                      \
    X(STORAGE_16BIT, "storageBuffer16BitAccess")                      \
    X(STORAGE_8BIT, "storageBuffer8BitAccess")                        \
    X(MATRICES, "cooperativeMatrix")                                  \
    X(BF16_MATRICES, "shaderBFloat16CooperativeMatrix")               \
    X(DOT_PRODUCTS, "shaderIntegerDotProduct")                        \
    X(SUBGROUP_SHUFFLE, "subgroupShuffle")                            \
    X(ROUNDS_HALVES_EVENLY, "shaderRoundingModeRTEFloat16")           \
    X(KEEPS_TINY_HALVES, "shaderDenormPreserveFloat16")               \
    X(KEEPS_SPECIAL_HALVES, "shaderSignedZeroInfNanPreserveFloat16")  \
    X(KEEPS_SPECIAL_SINGLES, "shaderSignedZeroInfNanPreserveFloat32") \
    X(KEEPS_SPECIAL_DOUBLES, "shaderSignedZeroInfNanPreserveFloat64") \
    X(CONVERTS_TINY_HALVES, "denormPreservingFloat16Conversions")     \
    X(IEEE_BUILT_INS, "signedZeroInfNanPreservingBuiltIns")           \
    X(UNSHARED_FRAGMENTS, "unsharedCooperativeMatrix")                \
    X(ROWS_IN_QUADS, "cooperativeMatrixRowsInQuads")                  \
    X(WORKGROUP_FENCES, "fencesBetweenWorkgroups")                    \
    X(PINNED_SUBGROUPS, "subgroupSizeControl")                        \
    X(FULL_SUBGROUPS, "computeFullSubgroups")                         \
    X(UNCHECKED_ACCESS, "pipelineRobustness")

#define VKP_FEATURE_PLACE(name, text) VKP_PLACE_OF_##name,
#define VKP_FEATURE_BIT(name, text) VKP_##name = 1 << VKP_PLACE_OF_##name,
enum { VKP_FEATURES(VKP_FEATURE_PLACE) VKP_FEATURE_COUNT };
enum { VKP_FEATURES(VKP_FEATURE_BIT) };

// No plan names the last three. Pipelines use them wherever they are on.
#define VKP_PIPELINE_FEATURES (VKP_PINNED_SUBGROUPS | VKP_FULL_SUBGROUPS | VKP_UNCHECKED_ACCESS)
#define VKP_FLOAT_CONTROLS                                                                                     \
    (VKP_ROUNDS_HALVES_EVENLY | VKP_KEEPS_TINY_HALVES | VKP_KEEPS_SPECIAL_HALVES | VKP_KEEPS_SPECIAL_SINGLES | \
     VKP_KEEPS_SPECIAL_DOUBLES)

#define VKP_NEVER UINT32_MAX // as the version that absorbed an extension
#define VKP_MOST_FRAGMENTS 32
#define VKP_MOST_SWITCHES 32

typedef struct vkp_abilities {
    uint32_t vendor_id;
    char driver[VK_MAX_DRIVER_NAME_SIZE + VK_MAX_DRIVER_INFO_SIZE];
    uint32_t features;
    uint32_t subgroup_sizes;       // that a shader can rely on, a bit for each
    uint32_t max_pinned_subgroups; // in a workgroup, or 0 if the size need not be pinned
    uint32_t fragment_count;
    vkp_fragment fragments[VKP_MOST_FRAGMENTS];
    uint32_t cores;
    vkp_limits limits;
} vkp_abilities;

typedef struct vkp_adapter {
    vkp_functions vk;
    VkInstance instance;
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    uint32_t version; // the older of the instance's and the device's, without its patch
    uint32_t extension_count;
    VkExtensionProperties *extensions;
    uint32_t offered; // a bit for each switch
    vkp_abilities abilities;
} vkp_adapter;

// adapter.c. The caller has set the functions, the instance and the handle, and frees the extensions.
static bool vkp_examine(vkp_adapter *adapter, uint32_t instance_version, vkplan_error *error);
// `since` is the version that absorbed the extension.
static bool vkp_has_extension(const vkp_adapter *adapter, const char *name, uint32_t since);
static void vkp_find_abilities(vkp_adapter *adapter, uint32_t switches);

// switches.c: the features and extensions that are enabled as a device is made.
typedef struct vkp_request {
    vkplan_needs needs;
    const char *extensions[VKP_MOST_SWITCHES], *feature_names[VKP_MOST_SWITCHES];
    vkp_flags chain[VKP_MOST_SWITCHES];
} vkp_request;

static uint32_t vkp_offered_switches(const vkp_adapter *adapter);
static uint32_t vkp_enabled_switches(const vkp_adapter *adapter, const VkDeviceCreateInfo *info);
static uint32_t vkp_switches_for(const vkp_adapter *adapter, uint32_t features);
static uint32_t vkp_features_switched_off(const vkp_adapter *adapter, uint32_t switches);
static void vkp_request_switches(const vkp_adapter *adapter, uint32_t switches, vkp_request *request);

// families.c: what no driver says.
static bool vkp_has_sound_matrices(uint32_t vendor_id, uint32_t narrowest_subgroup, bool mixed_dot_products);
static bool vkp_keeps_its_subgroup_size(uint32_t vendor_id);
static void vkp_add_family_facts(vkp_abilities *abilities);

// requirements.c
static bool vkp_has_fragment(const vkp_abilities *abilities, vkp_fragment fragment);
static uint32_t vkp_features_of(const vkp_variant *variant);
// Another vendor's variant does not, unless it is the only one or was named.
static bool vkp_suits(const vkp_variant *variant, const vkp_adapter *adapter, bool is_named, vkplan_error *error);

#endif
