// Caches on disk. Processes can share one, and one that is damaged or unwritable only costs time.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "session.h"

// A new driver's entry takes the place of the old one's, so the driver is named within the file.
typedef struct cache_head {
    vkp_checksum entry, abilities, name;
    uint64_t entry_bytes, driver_version;
    uint8_t pipeline_cache_id[VK_UUID_SIZE];
} cache_head;

static cache_head head_for(const vkplan_session *s, vkp_bytes entry) {
    const vkp_adapter *adapter = &s->device->adapter;
    const char *name = adapter->properties.deviceName;
    cache_head made = {
        .entry = vkp_checksum_of(entry),
        .abilities = vkp_checksum_of((vkp_bytes){(const uint8_t *)&adapter->abilities, sizeof adapter->abilities}),
        .name = vkp_checksum_of((vkp_bytes){(const uint8_t *)name, strlen(name)}),
        .entry_bytes = entry.nbytes,
        .driver_version = adapter->properties.driverVersion,
    };
    memcpy(made.pipeline_cache_id, adapter->properties.pipelineCacheUUID, VK_UUID_SIZE);
    return made;
}

static bool find_path(const vkplan_session *s, const char *kind, char path[VKP_PATH_BYTES]) {
    char usual[VKP_PATH_BYTES];
    const char *folder = s->cache_folder;
    if (!folder) folder = vkp_get_variable("VKPLAN_CACHE", usual) || vkp_get_user_cache(usual) ? usual : "";
    uint32_t variant = 0;
    while (vkp_model.variants[variant] != s->plan) variant++;
    const VkPhysicalDeviceProperties *device = &s->device->adapter.properties;
    return *folder && snprintf(path, VKP_PATH_BYTES, "%s/%s/%s-%" PRIu32 "-%" PRIx32 "-%" PRIx32, folder, kind,
                               vkp_model.identity, variant, device->vendorID, device->deviceID) < VKP_PATH_BYTES;
}

static bool vkp_read_cache(const vkplan_session *s, const char *kind, vkp_bytes *file, vkp_bytes *entry) {
    char path[VKP_PATH_BYTES];
    *file = *entry = (vkp_bytes){NULL, 0};
    if (!find_path(s, kind, path) || vkp_map_file(path, file) || file->nbytes < sizeof(cache_head)) return false;
    vkp_bytes found = {file->data + sizeof(cache_head), file->nbytes - sizeof(cache_head)};
    cache_head right = head_for(s, found);
    if (memcmp(file->data, &right, sizeof right) != 0) return false;
    *entry = found;
    return true;
}

static void vkp_write_cache(const vkplan_session *s, const char *kind, vkp_bytes entry) {
    char path[VKP_PATH_BYTES];
    cache_head made = head_for(s, entry);
    if (find_path(s, kind, path)) vkp_replace_file(path, (vkp_bytes){(const uint8_t *)&made, sizeof made}, entry);
}
