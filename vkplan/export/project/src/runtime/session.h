// A variant, loaded on a device. A function that is given the session leaves its failure in `error`.
#ifndef VKP_SESSION_H
#define VKP_SESSION_H

#include "device.h"
#include "system.h"

// Calls a function of the session's device, as in VK(s, CreateFence, &info, NULL, &fence).
#define VK(s, name, ...) (s)->vk->name((s)->device->handle, __VA_ARGS__)

#define VKP_SUBMIT_SECONDS 0.5 // Windows resets a device that spends 2 s on one submit
#define VKP_REMEMBERED_LISTS 32
#define VKP_MOST_PENDING_LISTS 8

// ----------------------------------------------------------------------------------------------------------- memory.c

typedef enum vkp_place {
    VKP_ON_DEVICE, // only the device uses it
    VKP_UPLOAD,    // the device's, and the host writes it. It must never read it, which can be a thousand times slower
    VKP_SHARED,    // the device's, and cached for the host to read
    VKP_ON_HOST,   // cached for the host to read, if any memory is
    VKP_COHERENT   // a few words that both sides write
} vkp_place;

typedef struct vkp_memory {
    VkDeviceMemory handle;
    VkDeviceSize nbytes;
    uint32_t type;
    vkp_place place;
} vkp_memory;

typedef struct vkp_buffer {
    VkBuffer handle;
    vkp_memory memory;
    uint64_t nbytes;
    uint8_t *mapped; // NULL if the host cannot reach it
} vkp_buffer;

typedef struct vkp_texture {
    VkImage handle;
    VkImageView view;
    vkp_memory memory;
} vkp_texture;

static bool vkp_is_unified(const vkp_device *device);
// In the first place if it has room, and otherwise in the second.
static bool vkp_make_buffer(vkplan_session *s, vkp_buffer *buffer, uint64_t nbytes, vkp_place first, vkp_place second);
static void vkp_free_buffer(vkplan_session *s, vkp_buffer *buffer);
static bool vkp_make_texture(vkplan_session *s, vkp_texture *texture, const vkp_image *image);
static void vkp_free_texture(vkplan_session *s, vkp_texture *texture);
// After the host has written a mapped buffer, and before it reads one.
static bool vkp_publish(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint64_t nbytes);
static bool vkp_refresh(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint64_t nbytes);

// --------------------------------------------------------------------------------------------- commands.c, recorder.c

typedef enum vkp_verb { VKP_DISPATCH, VKP_COPY, VKP_FILL, VKP_PREPARE_IMAGE, VKP_COPY_TO_IMAGE } vkp_verb;

// It has no padding, so that lists can be compared as bytes.
typedef struct vkp_command {
    uint32_t verb, follows_barrier;
    uint32_t number; // of a launch or an image, or the word to fill with
    uint32_t first;  // workgroup, or row of an image
    uint32_t extent[4];
    VkBuffer source, destination;
    VkBufferCopy range;
} vkp_command;

typedef struct vkp_list {
    vkp_command *commands;
    size_t count, capacity;
} vkp_list;

typedef struct vkp_recording {
    vkp_list list; // empty if it may not be used again
    VkCommandBuffer handle;
    uint64_t last_use;
} vkp_recording;

typedef struct vkp_queue {
    VkCommandPool pool;
    VkFence fence;
    vkp_list gathered;
    bool owes_barrier;
    bool is_foreign;   // a gathered command has one of the application's buffers
    bool only_gathers; // for the application's command buffer
    double seconds;    // an estimate for all that has not been submitted
    vkp_recording recordings[VKP_REMEMBERED_LISTS];
    uint64_t uses;
    uint32_t pending_count;
    VkCommandBuffer pending[VKP_MOST_PENDING_LISTS];
} vkp_queue;

// For a failure after which the state may lack work that the session counts as done. Returns false.
static bool vkp_lose(vkplan_session *s);
static bool vkp_open_queue(vkplan_session *s);
static void vkp_close_queue(vkplan_session *s);
static void vkp_gather(vkplan_session *s, vkp_command command, double seconds);
static void vkp_gather_copy(vkplan_session *s, VkBuffer source, uint64_t from, VkBuffer destination, uint64_t to,
                            uint64_t nbytes);
static void vkp_gather_fill(vkplan_session *s, VkBuffer buffer, uint64_t offset, uint64_t nbytes, uint32_t word);
// Drops any gathered commands.
static void vkp_start_list(vkplan_session *s);
// Makes the gathered commands a command buffer, which the next submit will hold.
static void vkp_end_list(vkplan_session *s);
// Runs all that was gathered, even after a failure, and waits. Returns whether all is well.
static bool vkp_flush(vkplan_session *s);
// For when a buffer is destroyed, since another may get its handle.
static void vkp_forget_recordings(vkplan_session *s);

// A foreign list is also ordered against any other kind of work before and after it.
static void vkp_write_commands(const vkplan_session *s, VkCommandBuffer handle, const vkp_list *list, bool is_foreign);
static void vkp_write_outer_barrier(const vkplan_session *s, VkCommandBuffer handle);

// --------------------------------------------------------------------------------------------------------- transfer.c

static void vkp_copy_on_host(void *destination, const void *source, uint64_t nbytes);
// The data may be freed at once, but are on the device only after a flush.
static void vkp_upload(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, const uint8_t *data,
                       uint64_t nbytes);
static void vkp_upload_image(vkplan_session *s, uint32_t image);
static bool vkp_download(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint8_t *data, uint64_t nbytes);
// Flushes, and frees the memory that the data went through.
static bool vkp_end_transfers(vkplan_session *s);

// ------------------------------------------------------------------------------------------------- weights.c, cache.c

#define VKP_CHECKED_PARTS 64

typedef struct vkp_weights {
    vkp_bytes bytes, mapping;
    vkp_team *team;
    vkp_checksum parts[VKP_CHECKED_PARTS];
} vkp_weights;

// Other threads test the checksum until it is asked for.
static bool vkp_open_weights(vkp_weights *weights, const vkplan_options *options, vkplan_error *error);
static bool vkp_weights_are_whole(vkp_weights *weights, vkplan_error *error);
static vkp_checksum vkp_checksum_of(vkp_bytes bytes);

// An entry belongs to one variant of one export, on one device and driver. The caller unmaps `file`.
static bool vkp_read_cache(const vkplan_session *s, const char *kind, vkp_bytes *file, vkp_bytes *entry);
static void vkp_write_cache(const vkplan_session *s, const char *kind, vkp_bytes entry);

// ------------------------------------------------------------------------------------------- pipelines.c, resources.c

typedef struct vkp_layout {
    VkDescriptorSetLayout set;
    VkPipelineLayout pipeline;
} vkp_layout;

static VkDescriptorType vkp_descriptor_type(char letter);
static bool vkp_build_pipelines(vkplan_session *s);
static void vkp_free_pipelines(vkplan_session *s);

static bool vkp_make_resources(vkplan_session *s);
static bool vkp_set_up(vkplan_session *s);
static void vkp_free_resources(vkplan_session *s);

// --------------------------------------------------------------------------------------------------- sizes.c, steps.c

static bool vkp_allows(const vkplan_range *range, int64_t size);
static bool vkp_evaluate(vkplan_session *s, int64_t *values);
// Makes `next` the values of the next run, or fails if there can be none.
static bool vkp_find_next_sizes(vkplan_session *s);
// The rank, shape and bytes, which may be more than the port holds. Nothing else of the tensor is set.
static void vkp_measure(const vkplan_session *s, const vkp_port *port, const int64_t *values, vkplan_tensor *tensor);
// From its shape. An impossible one gives UINT64_MAX.
static void vkp_count_bytes(vkplan_tensor *tensor, uint32_t itemsize);
// Fails if the port cannot hold them.
static bool vkp_bytes_at(vkplan_session *s, const vkp_port *port, const int64_t *values, uint64_t *nbytes);
static void vkp_explain_range(vkplan_error *error, const vkplan_range *range);
static void vkp_explain_shape(vkplan_error *error, const vkplan_tensor *tensor);

static double vkp_estimate_seconds(const vkplan_session *s, int64_t flops, int64_t nbytes);
static int32_t *vkp_word(const vkplan_session *s, uint32_t span);
static void vkp_write_parameters(const vkplan_session *s, uint32_t *words);
// Fails with what a shader reported in work that has ended, if anything, and clears the report.
static bool vkp_check_status(vkplan_session *s);

// -------------------------------------------------------------------------------------------- state.c, state_access.c

typedef struct vkp_kept {
    uint64_t owed_bytes;  // of the present, that have yet to be copied over the past
    int64_t written_rows; // from this row on, the past is still the baseline
    vkp_buffer baseline;
} vkp_kept;

static uint64_t vkp_stored_itemsize(const vkp_state *state);
// Gathers what the last run, or a reset, left to do.
static void vkp_settle_state(vkplan_session *s);
static bool vkp_begin_state(vkplan_session *s);
// Whether each present can be the next past. `held` gets the sizes that they give.
static bool vkp_presents_fit(vkplan_session *s, int64_t *held);
static bool vkp_past_fits(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor, int64_t *held);
static void vkp_keep_state(vkplan_session *s, const int64_t *held);
static void vkp_undo_state(vkplan_session *s);
static bool vkp_make_baseline(vkplan_session *s);
static void vkp_save_baseline(vkplan_session *s);
static void vkp_measure_past(const vkplan_session *s, const vkp_state *state, vkplan_tensor *tensor);

// ------------------------------------------------------------------------------------------------ sample.c, numbers.c

static bool vkp_check_driver(vkplan_session *s);
static double vkp_element_as_double(const vkp_port *port, const uint8_t *element);
static float vkp_from_half(uint16_t half);
static uint16_t vkp_to_half(float single);

// -------------------------------------------------------------------------------------------------------- the session

// How an input or an output crosses to or from the host.
typedef struct vkp_crossing {
    vkp_buffer staging;
    uint64_t nbytes;
    const vkp_buffer *arrival; // where the host finds an output, or NULL
    uint64_t offset;
} vkp_crossing;

#define VKP_UNSET INT64_MIN

struct vkplan_session {
    vkplan_error error, warning;
    bool is_lost;
    vkp_device *device;
    const vkp_functions *vk;
    const vkp_variant *plan;
    const uint8_t *weights; // these two only during the load
    const char *cache_folder;

    uint64_t heap_bytes[VK_MAX_MEMORY_HEAPS], displaced_bytes;
    vkp_buffer *blocks, parameters, staging;
    uint64_t staged_bytes;
    vkp_texture *textures;
    vkp_layout *layouts;
    VkPipeline *pipelines;
    VkDescriptorPool descriptor_pool;
    VkDescriptorSet *sets; // by launch
    vkp_queue queue;

    int64_t *given, *held, *scratch; // by symbol: from the caller, and from the state; or VKP_UNSET
    int64_t *next, *values;          // by slot: for the next run, and of the present or last one
    bool next_is_found, has_results;
    uint32_t runs;
    vkp_crossing *inputs, *outputs;

    vkp_kept *kept;
    bool owes_zeros, baseline_is_zeros;
};

// As if it had just been loaded.
static void vkp_start_afresh(vkplan_session *s);
static bool vkp_is_usable(vkplan_session *s);
static void vkp_run(vkplan_session *s, const vkplan_source *inputs, const vkplan_destination *outputs);

#endif
