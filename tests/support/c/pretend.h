// Stands between an exported model and Vulkan: it counts calls, makes a chosen one fail, and can offer a card's memory.
#include <stdlib.h>
#include <string.h>
#include <vkplan/model.h>

static struct {
    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    bool is_card;
    long calls_until_failure; // or 0
    VkResult failure;
    long submits, dispatches, allocations;
} pretence;

#define REAL(name) ((PFN_vk##name)pretence.find(pretence.instance, "vk" #name))
#define MAY_FAIL() \
    if (pretence.calls_until_failure && --pretence.calls_until_failure == 0) return pretence.failure

#define CREATE(Kind)                                                                         \
    static VkResult Create##Kind(VkDevice device, const Vk##Kind##CreateInfo *info,          \
                                 const VkAllocationCallbacks *callbacks, Vk##Kind *handle) { \
        memset(handle, 0xEE, sizeof *handle); /* undefined after a failure */                \
        MAY_FAIL();                                                                          \
        return REAL(Create##Kind)(device, info, callbacks, handle);                          \
    }
// clang-format off
#define KINDS(X) \
    X(Buffer) X(CommandPool) X(DescriptorPool) X(DescriptorSetLayout) X(Fence) X(Image) X(ImageView) X(PipelineCache) \
    X(PipelineLayout)
#define OTHERS(X) \
    X(AllocateMemory) X(CmdDispatch) X(FlushMappedMemoryRanges) X(FreeMemory) X(GetBufferMemoryRequirements) \
    X(GetDeviceProcAddr) X(GetPhysicalDeviceMemoryProperties) X(InvalidateMappedMemoryRanges) X(MapMemory) X(QueueSubmit)
// clang-format on
KINDS(CREATE)

// The card's memory cannot be mapped, and the host's cached memory is not coherent: the host sees a copy of it.
enum { CARDS_OWN, COHERENT, CACHED };
#define SHADOWS 256
static struct shadow {
    VkDeviceMemory memory;
    size_t nbytes;
    char *real, *seen;
} shadows[SHADOWS];

static struct shadow *shadow_of(VkDeviceMemory memory) {
    for (int n = 0; n < SHADOWS; n++)
        if (shadows[n].memory == memory) return &shadows[n];
    return NULL;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *table) {
    REAL(GetPhysicalDeviceMemoryProperties)(device, table);
    pretence.is_card &= table->memoryTypeCount == 1; // a real card needs no pretence
    if (!pretence.is_card) return;
    VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    *table = (VkPhysicalDeviceMemoryProperties){
        3,
        {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
         {visible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 1},
         {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1}},
        2,
        {{1 << 30, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {1 << 30, 0}},
    };
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
    REAL(GetBufferMemoryRequirements)(device, buffer, needs);
    if (pretence.is_card) needs->memoryTypeBits = 7;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    MAY_FAIL();
    VkMemoryAllocateInfo real = *info;
    if (pretence.is_card) real.memoryTypeIndex = 0;
    VkResult result = REAL(AllocateMemory)(device, &real, callbacks, memory);
    pretence.allocations += result == VK_SUCCESS;
    if (pretence.is_card && info->memoryTypeIndex == CACHED)
        *shadow_of(VK_NULL_HANDLE) = (struct shadow){*memory, info->allocationSize, NULL, NULL};
    return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks) {
    struct shadow *shadow = shadow_of(memory);
    if (shadow) free(shadow->seen), memset(shadow, 0, sizeof *shadow);
    pretence.allocations -= memory != VK_NULL_HANDLE;
    REAL(FreeMemory)(device, memory, callbacks);
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize nbytes,
                          VkMemoryMapFlags flags, void **data) {
    MAY_FAIL();
    VkResult result = REAL(MapMemory)(device, memory, offset, nbytes, flags, data);
    struct shadow *shadow = shadow_of(memory);
    if (shadow) {
        shadow->real = *data;
        *data = shadow->seen = memset(malloc(shadow->nbytes), 0xA5, shadow->nbytes);
    }
    return result;
}

static VkResult FlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *range) {
    struct shadow *shadow = shadow_of(range->memory);
    if (shadow) memcpy(shadow->real + range->offset, shadow->seen + range->offset, range->size);
    return REAL(FlushMappedMemoryRanges)(device, count, range);
}

static VkResult InvalidateMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *range) {
    struct shadow *shadow = shadow_of(range->memory);
    if (shadow) memcpy(shadow->seen + range->offset, shadow->real + range->offset, range->size);
    return REAL(InvalidateMappedMemoryRanges)(device, count, range);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
    MAY_FAIL();
    pretence.submits++;
    return REAL(QueueSubmit)(queue, count, submits, fence);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    pretence.dispatches++;
    REAL(CmdDispatch)(commands, x, y, z);
}

static PFN_vkVoidFunction pretend(VkInstance instance, const char *name);

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    (void)device;
    return pretend(pretence.instance, name);
}

static PFN_vkVoidFunction pretend(VkInstance instance, const char *name) {
#define OFFER(function) \
    if (strcmp(name, "vk" #function) == 0) return (PFN_vkVoidFunction)function;
#define OFFER_CREATE(Kind) OFFER(Create##Kind)
    KINDS(OFFER_CREATE)
    OTHERS(OFFER)
    return pretence.find(instance, name);
}
