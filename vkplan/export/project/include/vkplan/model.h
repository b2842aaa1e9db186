// A neural network that runs on any Vulkan 1.1 device. Written by `vkplan export`.
//
// Load a session, set any sizes that vary, and run it. Tensors are dense, row-major and in the model's order. Text is
// UTF-8. No function prints or exits: each that can fail returns a status, and explains it in `error` unless that is
// NULL. One thread at a time may use a session.
#ifndef VKPLAN_MODEL_API_H
#define VKPLAN_MODEL_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <vulkan/vulkan_core.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VKPLAN_MAX_RANK 64

typedef enum vkplan_status {
    VKPLAN_OK,
    VKPLAN_ERROR_ARGUMENT,    // the call itself is wrong
    VKPLAN_ERROR_INPUT,       // the model refuses these sizes or these data
    VKPLAN_ERROR_WEIGHTS,     // they are missing, cut, damaged or another model's
    VKPLAN_ERROR_UNSUPPORTED, // there is no device, or no variant suits it
    VKPLAN_ERROR_DISAGREES,   // the driver gets the model's sample wrong
    VKPLAN_ERROR_MEMORY,
    VKPLAN_ERROR_DEVICE, // a Vulkan call failed
    VKPLAN_ERROR_LOST    // the session can only be closed. After any other error it is as it was
} vkplan_status;

typedef struct vkplan_error {
    vkplan_status status;
    char message[2048];
} vkplan_error;

typedef struct vkplan_session vkplan_session;

// ---------------------------------------------------------------------------------------------------------- Loading

// The application's own device. It must outlive the session.
typedef struct vkplan_vulkan {
    PFN_vkGetInstanceProcAddr get_instance_proc_addr; // NULL for the system loader's
    VkInstance instance;
    uint32_t api_version; // that the instance was made for: 1.1 or later
    VkPhysicalDevice physical_device;
    VkDevice device;
    const VkDeviceCreateInfo *device_info; // what the device was made with; read only during the load
    uint32_t queue_family;                 // one that can compute
    VkQueue queue;                         // no other thread may use it during a call that waits for the device
} vkplan_vulkan;

// Start from zeros, and give the weights in one way or the other. Neither is needed after the load.
typedef struct vkplan_options {
    const char *weights_path;
    const void *weights;
    size_t weights_bytes;
    const vkplan_vulkan *vulkan; // NULL to make a device
    const char *device;          // for that, an index or a part of a name; NULL for $VKPLAN_DEVICE, or the best
    const char *variant;         // NULL for the first that suits the device
    const char *cache_folder;    // for pipelines and verdicts; NULL for $VKPLAN_CACHE or the user's cache, "" for none
} vkplan_options;

typedef struct vkplan_info {
    const char *variant;
    const char *device;
    const char *warning; // NULL, or what the user should know, such as that a variant got the sample wrong
    bool can_record;     // false if the host must read a flag or a size in the middle of a run
} vkplan_info;

// Waits for the device.
vkplan_status vkplan_load(const vkplan_options *options, vkplan_session **session, vkplan_error *error);

// Recorded runs must have ended. NULL is ignored.
void vkplan_close(vkplan_session *session);

vkplan_info vkplan_about(const vkplan_session *session);

// What the application should enable as it makes its device. With less, a slower variant loads, or none.
typedef struct vkplan_needs {
    uint32_t extension_count;
    const char *const *extensions;
    uint32_t feature_count;
    const char *const *feature_names;          // to merge with the application's own features
    const VkPhysicalDeviceFeatures2 *features; // the same, for VkDeviceCreateInfo's pNext
} vkplan_needs;

// Reads `vulkan` only as far as `physical_device`.
vkplan_status vkplan_get_needs(const vkplan_vulkan *vulkan, vkplan_needs **needs, vkplan_error *error);
void vkplan_free_needs(vkplan_needs *needs);

// ------------------------------------------------------------------------------------------------ Sizes and tensors

// A size that the model was compiled with a range for.
typedef struct vkplan_range {
    const char *name;
    int64_t low, high, multiple;
} vkplan_range;

// Returns false past the last one.
bool vkplan_get_range(const vkplan_session *session, uint32_t index, vkplan_range *range);

// Each range needs a size before the first run. It holds until it is set again.
vkplan_status vkplan_set_size(vkplan_session *session, const char *name, int64_t size, vkplan_error *error);

typedef enum vkplan_kind {
    VKPLAN_INPUT,  // of the next run
    VKPLAN_OUTPUT, // of the next run. If the data decide its shape, each axis is -1 and `nbytes` is the most it can be
    VKPLAN_RESULT, // an output of the last run
    VKPLAN_STATE   // what the session keeps between runs
} vkplan_kind;

typedef struct vkplan_tensor {
    const char *name;
    const char *type; // NumPy's name, such as "float32". Types of under 8 bits take a byte for each element
    const char *form; // for people, such as "[1, 3, height, width]"
    int rank;         // -1 for an optional output that the run does not give
    int64_t shape[VKPLAN_MAX_RANK];
    uint64_t nbytes;
    const void *data; // of a result that had no destination; valid until the next run
} vkplan_tensor;

uint32_t vkplan_count(vkplan_kind kind);

// Gives the name, type and form even if it fails for want of a size.
vkplan_status vkplan_describe(vkplan_session *session, vkplan_kind kind, uint32_t index, vkplan_tensor *tensor,
                              vkplan_error *error);

// ---------------------------------------------------------------------------------------------------------- Running

// Host memory, or a range of one of the application's buffers, which needs VK_BUFFER_USAGE_TRANSFER_SRC_BIT.
typedef struct vkplan_source {
    const void *data;
    uint64_t nbytes; // exactly the input's
    VkBuffer buffer;
    VkDeviceSize offset;
} vkplan_source;

// The same, with VK_BUFFER_USAGE_TRANSFER_DST_BIT. With neither, the session keeps the output, which saves a copy.
typedef struct vkplan_destination {
    void *data;
    uint64_t nbytes; // at least the output's
    VkBuffer buffer;
    VkDeviceSize offset;
} vkplan_destination;

// Runs after all that was submitted to the queue, and waits for the device. If `outputs` is NULL, all are kept.
vkplan_status vkplan_run(vkplan_session *session, const vkplan_source *inputs, const vkplan_destination *outputs,
                         vkplan_error *error);

// Adds a run to a command buffer, outside any render pass, with a full barrier on each side. After an error it has
// added nothing. Tensors must be in buffers, but an output may be left out. It changes the bound compute pipeline,
// descriptor set and push constants.
//
// Submit to the session's queue. Several runs may be pending, and one may be submitted again, but with state each must
// be submitted once, in order. They must have ended before any call that waits for the device.
vkplan_status vkplan_record(vkplan_session *session, VkCommandBuffer commands, const vkplan_source *inputs,
                            const vkplan_destination *outputs, vkplan_error *error);

// Once recorded runs have ended: whether any since the last check met bad data, such as an index out of range. If so,
// its outputs and the state are undefined. What is not checked here fails the next vkplan_run.
vkplan_status vkplan_check_recorded(vkplan_session *session, vkplan_error *error);

// ------------------------------------------------------------------------------------------------------------ State

// Empties the state, or makes it zeros where its size is fixed.
void vkplan_reset(vkplan_session *session);

// Copies out as many bytes as vkplan_describe gives. Waits for the device.
vkplan_status vkplan_get_state(vkplan_session *session, uint32_t index, void *data, uint64_t nbytes,
                               vkplan_error *error);

// Replaces the whole state, reading each tensor's rank, shape, nbytes and data. Waits for the device.
vkplan_status vkplan_set_state(vkplan_session *session, const vkplan_tensor *state, vkplan_error *error);

#ifdef __cplusplus
}
#endif

#endif
