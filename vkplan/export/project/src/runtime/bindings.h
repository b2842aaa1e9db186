// Vulkan's functions, and the structures that are newer than the oldest headers that will do, those of 1.3.231.
#ifndef VKP_BINDINGS_H
#define VKP_BINDINGS_H

#include "arithmetic.h"
#include "errors.h"

// clang-format off
#define VKP_INSTANCE_FUNCTIONS(X) \
    X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
    X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define VKP_DEVICE_FUNCTIONS(X) \
    X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) \
    X(BindImageMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdCopyBufferToImage) \
    X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdUpdateBuffer) X(CreateBuffer) \
    X(CreateCommandPool) X(CreateComputePipelines) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) \
    X(CreateFence) X(CreateImage) X(CreateImageView) X(CreatePipelineCache) X(CreatePipelineLayout) \
    X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool) \
    X(DestroyDescriptorSetLayout) X(DestroyDevice) X(DestroyFence) X(DestroyImage) X(DestroyImageView) \
    X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout) X(DestroyShaderModule) X(EndCommandBuffer) \
    X(FlushMappedMemoryRanges) X(FreeMemory) X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetFenceStatus) \
    X(GetImageMemoryRequirements) X(GetPipelineCacheData) X(InvalidateMappedMemoryRanges) X(MapMemory) \
    X(QueueSubmit) X(QueueWaitIdle) X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences)
// clang-format on

#define VKP_DECLARE(name) PFN_vk##name name;

typedef struct vkp_functions {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    VKP_INSTANCE_FUNCTIONS(VKP_DECLARE)
    VKP_DEVICE_FUNCTIONS(VKP_DECLARE)
} vkp_functions;

#define VKP_TYPE_ROBUSTNESS_INFO 1000068000
#define VKP_TYPE_ROBUSTNESS_FEATURES 1000068001
#define VKP_TYPE_BFLOAT16_FEATURES 1000141000
#define VKP_TYPE_MATRIX_FEATURES 1000506000
#define VKP_TYPE_MATRIX_PROPERTIES 1000506001
#define VKP_ENUMERATE_PORTABILITY 1
#define VKP_ROBUSTNESS_DISABLED 1
#define VKP_SUBGROUP_SCOPE 3

enum { VKP_HALVES = 0, VKP_SINGLES = 1, VKP_SIGNED_BYTES = 3, VKP_SIGNED_WORDS = 5, VKP_BFLOATS = 1000141000 };

// VkCooperativeMatrixPropertiesKHR
typedef struct vkp_matrix_form {
    VkStructureType sType;
    void *pNext;
    uint32_t m, n, k, a_type, b_type, c_type, result_type, saturates, scope;
} vkp_matrix_form;

typedef VkResult(VKAPI_PTR *vkp_get_matrix_forms)(VkPhysicalDevice, uint32_t *, vkp_matrix_form *);

// VkPipelineRobustnessCreateInfo
typedef struct vkp_robustness {
    VkStructureType sType;
    const void *pNext;
    uint32_t storage_buffers, uniform_buffers, vertex_inputs, images;
} vkp_robustness;

// Has the layout of each of the small structures of features, and of VkPhysicalDeviceFeatures2.
typedef struct vkp_flags {
    VkStructureType sType;
    void *pNext;
    VkBool32 flags[sizeof(VkPhysicalDeviceFeatures) / sizeof(VkBool32)];
} vkp_flags;

#endif
