// Buffers and images, and choosing their memory.
#include <string.h>

#include "session.h"

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define VISIBLE VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT
#define MAPPED (VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define ORDINARY (LOCAL | MAPPED | CACHED)
#define UPLOAD_HEAP_PARTS 4 // a buffer takes at most one of the mappable device memory, often just 256 MiB

// The properties that a type of memory must have, and must not have, in order of preference.
static const struct {
    vkp_place place;
    VkMemoryPropertyFlags wanted, unwanted;
} PREFERENCES[] = {
    {VKP_ON_DEVICE, LOCAL, VISIBLE},
    {VKP_ON_DEVICE, LOCAL, 0},
    {VKP_ON_DEVICE, 0, CACHED},
    {VKP_ON_DEVICE, 0, 0},
    {VKP_UPLOAD, LOCAL | MAPPED, 0},
    {VKP_SHARED, LOCAL | MAPPED | CACHED, 0},
    {VKP_SHARED, LOCAL | VISIBLE | CACHED, 0},
    {VKP_ON_HOST, MAPPED | CACHED, 0},
    {VKP_ON_HOST, VISIBLE | CACHED, 0},
    {VKP_ON_HOST, MAPPED, LOCAL},
    {VKP_ON_HOST, MAPPED, 0},
    {VKP_COHERENT, MAPPED | CACHED, 0},
    {VKP_COHERENT, MAPPED, LOCAL},
    {VKP_COHERENT, MAPPED, 0},
};

static bool vkp_is_unified(const vkp_device *device) {
    bool all_are_local = true;
    for (uint32_t n = 0; n < device->memory.memoryHeapCount; n++)
        all_are_local &= (device->memory.memoryHeaps[n].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0;
    return all_are_local || device->adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

static VkDeviceSize most_bytes(const vkp_device *device, vkp_place place, uint32_t heap) {
    const VkMemoryHeap *heaps = device->memory.memoryHeaps;
    bool is_main = vkp_is_unified(device);
    for (uint32_t n = 0; n < device->memory.memoryHeapCount; n++)
        is_main &= !(heaps[n].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) || heaps[n].size <= heaps[heap].size;
    return heaps[heap].size / (place == VKP_UPLOAD && !is_main ? UPLOAD_HEAP_PARTS : 1);
}

static VkMemoryType type_of(const vkplan_session *s, const vkp_memory *memory) {
    return s->device->memory.memoryTypes[memory->type];
}

static bool allocate_in(vkplan_session *s, vkp_memory *memory, VkMemoryRequirements needs, vkp_place place,
                        bool may_overflow) {
    const VkPhysicalDeviceMemoryProperties *table = &s->device->memory;
    for (size_t rank = 0; rank < VKP_COUNT_OF(PREFERENCES); rank++) {
        VkMemoryPropertyFlags wanted = PREFERENCES[rank].wanted,
                              tested = wanted | PREFERENCES[rank].unwanted | ~(uint32_t)ORDINARY;
        for (uint32_t type = 0; PREFERENCES[rank].place == place && type < table->memoryTypeCount; type++) {
            uint32_t heap = table->memoryTypes[type].heapIndex;
            bool overflows = place < VKP_ON_HOST && s->heap_bytes[heap] + needs.size > table->memoryHeaps[heap].size;
            if (!(needs.memoryTypeBits >> type & 1) || (table->memoryTypes[type].propertyFlags & tested) != wanted ||
                needs.size > most_bytes(s->device, place, heap) || overflows != may_overflow)
                continue;
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type};
            VkDeviceMemory handle;
            if (VK(s, AllocateMemory, &info, NULL, &handle) != VK_SUCCESS) continue;
            *memory = (vkp_memory){handle, needs.size, type, place};
            s->heap_bytes[heap] += needs.size;
            if (place == VKP_ON_DEVICE && !(type_of(s, memory).propertyFlags & LOCAL)) s->displaced_bytes += needs.size;
            return true;
        }
    }
    return false;
}

// The device's memory comes last if it is full, since a driver may accept the allocation and page in every run.
static bool allocate(vkplan_session *s, vkp_memory *memory, VkMemoryRequirements needs, vkp_place first,
                     vkp_place second) {
    return allocate_in(s, memory, needs, first, false) || allocate_in(s, memory, needs, second, false) ||
           allocate_in(s, memory, needs, first, true) || allocate_in(s, memory, needs, second, true) ||
           vkp_fail(&s->error, VKPLAN_ERROR_MEMORY, "the device has no room for %.1f MiB",
                    (double)needs.size / (1 << 20));
}

static void free_memory(vkplan_session *s, const vkp_memory *memory) {
    s->heap_bytes[type_of(s, memory).heapIndex] -= memory->nbytes;
    VK(s, FreeMemory, memory->handle, NULL);
}

static bool vkp_make_buffer(vkplan_session *s, vkp_buffer *buffer, uint64_t nbytes, vkp_place first, vkp_place second) {
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = vkp_most(nbytes, 16),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    };
    vkp_buffer made = {.nbytes = info.size};
    if (!vkp_succeeded(VK(s, CreateBuffer, &info, NULL, &made.handle), "making a buffer", &s->error)) return false;
    VkMemoryRequirements needs;
    VK(s, GetBufferMemoryRequirements, made.handle, &needs);
    void *mapped = NULL;
    bool is_made =
        allocate(s, &made.memory, needs, first, second) &&
        vkp_succeeded(VK(s, BindBufferMemory, made.handle, made.memory.handle, 0), "binding memory", &s->error);
    if (is_made && made.memory.place != VKP_ON_DEVICE)
        is_made = vkp_succeeded(VK(s, MapMemory, made.memory.handle, 0, VK_WHOLE_SIZE, 0, &mapped), "mapping memory",
                                &s->error);
    made.mapped = mapped;
    if (is_made) *buffer = made;
    else vkp_free_buffer(s, &made);
    return is_made;
}

static void vkp_free_buffer(vkplan_session *s, vkp_buffer *buffer) {
    if (!buffer->handle) return;
    vkp_forget_recordings(s);
    VK(s, DestroyBuffer, buffer->handle, NULL);
    free_memory(s, &buffer->memory);
    memset(buffer, 0, sizeof *buffer);
}

static bool vkp_make_texture(vkplan_session *s, vkp_texture *texture, const vkp_image *image) {
    // Drivers can lay an image out better if no shader writes it.
    VkImageUsageFlags written = image->data.nbytes ? 0 : VK_IMAGE_USAGE_STORAGE_BIT;
    VkImageCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
        .imageType = VK_IMAGE_TYPE_2D,
        .format = image->format,
        .extent = {image->width, image->height, 1},
        .mipLevels = 1,
        .arrayLayers = 1,
        .samples = VK_SAMPLE_COUNT_1_BIT,
        .usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT | written,
    };
    VkImageViewCreateInfo view_info = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
        .viewType = VK_IMAGE_VIEW_TYPE_2D,
        .format = image->format,
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1},
    };
    if (!vkp_succeeded(VK(s, CreateImage, &info, NULL, &view_info.image), "making an image", &s->error)) return false;
    texture->handle = view_info.image;
    VkMemoryRequirements needs;
    VK(s, GetImageMemoryRequirements, texture->handle, &needs);
    VkImageView view;
    if (!allocate(s, &texture->memory, needs, VKP_ON_DEVICE, VKP_ON_DEVICE) ||
        !vkp_succeeded(VK(s, BindImageMemory, texture->handle, texture->memory.handle, 0), "binding memory",
                       &s->error) ||
        !vkp_succeeded(VK(s, CreateImageView, &view_info, NULL, &view), "making an image", &s->error))
        return false;
    texture->view = view;
    return true;
}

static void vkp_free_texture(vkplan_session *s, vkp_texture *texture) {
    VK(s, DestroyImageView, texture->view, NULL);
    VK(s, DestroyImage, texture->handle, NULL);
    free_memory(s, &texture->memory);
}

static bool keep_in_step(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint64_t nbytes,
                         PFN_vkFlushMappedMemoryRanges function) {
    if (!nbytes || type_of(s, &buffer->memory).propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) return true;
    uint64_t atom = s->device->adapter.properties.limits.nonCoherentAtomSize;
    uint64_t start = offset / atom * atom, end = vkp_least(vkp_round_up(offset + nbytes, atom), buffer->memory.nbytes);
    VkMappedMemoryRange atoms = {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, NULL, buffer->memory.handle, start,
                                 end - start};
    return vkp_succeeded(function(s->device->handle, 1, &atoms), "keeping the host's cache in step", &s->error);
}

static bool vkp_publish(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint64_t nbytes) {
    return keep_in_step(s, buffer, offset, nbytes, s->vk->FlushMappedMemoryRanges);
}

static bool vkp_refresh(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint64_t nbytes) {
    return keep_in_step(s, buffer, offset, nbytes, s->vk->InvalidateMappedMemoryRanges);
}
