// What the drivers of each family of GPU do not say. No other file knows a vendor.
#include <string.h>

#include "adapter.h"

enum { AMD = 0x1002, APPLE = 0x106B, INTEL = 0x8086, MESA = 0x10005, NVIDIA = 0x10DE, QUALCOMM = 0x5143 };

// Before version 3.2, Metal's language has no fence between workgroups. Of its 31 buffers, two hold the plan's
// parameters and the push constant.
#define METAL_BUFFERS 29

static bool driver_is(const vkp_abilities *device, const char *name) {
    return strncmp(device->driver, name, strlen(name)) == 0;
}

// Adreno, Intel before Xe2 and AMD before RDNA 3 advertise matrices that are slow or wrong.
static bool vkp_has_sound_matrices(uint32_t vendor_id, uint32_t narrowest_subgroup, bool mixed_dot_products) {
    return vendor_id == INTEL ? narrowest_subgroup >= 16
           : vendor_id == AMD ? mixed_dot_products
                              : vendor_id != QUALCOMM;
}

// Unless a size is pinned, Intel picks one for each shader, whatever it reports.
static bool vkp_keeps_its_subgroup_size(uint32_t vendor_id) { return vendor_id != INTEL; }

static void vkp_add_family_facts(vkp_abilities *device) {
    uint32_t vendor = device->vendor_id, *features = &device->features;
    bool is_metal = vendor == APPLE || driver_is(device, "MoltenVK") || driver_is(device, "KosmicKrisp");
    bool is_ieee = vendor == AMD || vendor == INTEL || vendor == MESA || vendor == NVIDIA;
    if (is_metal && device->limits.max_storage_buffers > METAL_BUFFERS)
        device->limits.max_storage_buffers = METAL_BUFFERS;
    if (!is_metal) *features |= VKP_WORKGROUP_FENCES;
    if (is_metal || vendor == MESA || *features & VKP_KEEPS_TINY_HALVES) *features |= VKP_CONVERTS_TINY_HALVES;
    if (!is_metal && is_ieee && *features & VKP_KEEPS_SPECIAL_SINGLES) *features |= VKP_IEEE_BUILT_INS;
    if (!(*features & VKP_MATRICES)) return;
    if (vendor == NVIDIA || vendor == MESA) *features |= VKP_UNSHARED_FRAGMENTS;
    // The order of an invocation's elements is the driver's choice, and is known only of the vendor's own.
    if (vendor == NVIDIA && !driver_is(device, "NVK") && vkp_has_fragment(device, (vkp_fragment){16, 16, 16, false}))
        *features |= VKP_ROWS_IN_QUADS;
}
