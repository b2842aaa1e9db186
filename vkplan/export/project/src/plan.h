// What the generated code is written in: the tables of a plan, and the functions that its formulas and steps call.
#ifndef VKP_PLAN_H
#define VKP_PLAN_H

#define VK_NO_PROTOTYPES
#include <vkplan/model.h>

// All that the linker sees besides the public functions. These names too start with the model's.
#define vkp_model vkplan_internal_model
#define vkp_dispatch vkplan_internal_dispatch
#define vkp_barrier vkplan_internal_barrier
#define vkp_copy vkplan_internal_copy
#define vkp_fill vkplan_internal_fill
#define vkp_bind vkplan_internal_bind
#define vkp_check vkplan_internal_check
#define vkp_stage vkplan_internal_stage
#define vkp_wait vkplan_internal_wait
#define vkp_flag vkplan_internal_flag
#define vkp_is_well vkplan_internal_is_well
#define vkp_add vkplan_internal_add
#define vkp_mul vkplan_internal_mul
#define vkp_floordiv vkplan_internal_floordiv
#define vkp_mod vkplan_internal_mod
#define vkp_min vkplan_internal_min
#define vkp_max vkplan_internal_max

#define VKP_NONE UINT32_MAX

// The place of a formula's value in the array `v`. The symbols come first, and then the derived sizes.
typedef uint32_t vkp_slot;

typedef struct vkp_piece {
    uint64_t offset, nbytes; // in the weights file
} vkp_piece;

typedef enum vkp_role { VKP_ARENA, VKP_STATE, VKP_INPUT, VKP_OUTPUT, VKP_CONTROL, VKP_WEIGHTS, VKP_STAGING } vkp_role;

typedef struct vkp_block {
    vkp_role role;
    bool is_read_by_shaders;
    uint64_t nbytes;
} vkp_block;

typedef struct vkp_span {
    uint32_t block;
    uint64_t offset, nbytes;
} vkp_span;

typedef struct vkp_constant {
    uint32_t span;
    vkp_piece data;
} vkp_constant;

typedef struct vkp_image {
    uint32_t width, height;
    VkFormat format;
    vkp_piece data; // empty if shaders write it
} vkp_image;

typedef struct vkp_shader {
    vkp_piece spirv;
    uint32_t invocations, subgroup_size;
} vkp_shader;

typedef struct vkp_pipeline {
    uint32_t shader, layout;
    uint32_t constants, constant_count; // in `words`
    int64_t most_flops, most_bytes;     // of any dispatch, at any sizes
} vkp_pipeline;

typedef struct vkp_launch {
    uint32_t pipeline;
    uint32_t resources; // in `words`: a span or an image for each letter of the layout
    uint32_t slice_multiple;
} vkp_launch;

typedef struct vkp_symbol {
    vkplan_range range;
    bool is_input;    // the caller gives it
    int64_t at_reset; // the size that an empty state holds it to, or -1
} vkp_symbol;

typedef struct vkp_port {
    const char *name, *type, *form;
    uint32_t itemsize, span;
    uint32_t axes, axis_count; // in `words`: their slots
    vkp_slot rank;             // how many of the last axes a run has, or -1 for no tensor
    bool data_decide_shape;
} vkp_port;

typedef struct vkp_state {
    vkp_port past, present;
    uint32_t room; // in `words`: the shape whose strides it has, if runs write it in place
    bool as_halves, is_optional, is_appended;
    uint32_t overwritten_axis;
    vkp_slot first_overwritten, end_overwritten;
} vkp_state;

typedef struct vkp_condition {
    vkp_slot holds;
    const char *otherwise;
} vkp_condition;

typedef struct vkp_probe {
    const char *feature;
    uint32_t verdict; // a span
} vkp_probe;

typedef struct vkp_expected {
    uint32_t output;
    uint32_t shape, rank; // in `words`
    uint64_t stride;
    vkp_piece values;
    double allowance;
} vkp_expected;

typedef struct vkp_fragment {
    uint32_t m, n, k;
    bool is_bytes;
} vkp_fragment;

typedef struct vkp_limits {
    uint64_t max_invocations, max_shared_bytes, max_workgroups, max_allocation_bytes, max_binding_bytes;
    uint64_t max_storage_buffers, max_storage_images, max_sampled_images, max_image_extent;
} vkp_limits;

#define VKP_TABLE(type, name) \
    const type *name;         \
    uint32_t name##_count

typedef struct vkp_variant {
    const char *name;
    uint32_t vendor_id, spirv_version;
    vkp_limits limits;
    VKP_TABLE(char *const, features);
    VKP_TABLE(vkp_fragment, fragments);

    VKP_TABLE(uint32_t, words);
    VKP_TABLE(vkp_block, blocks);
    VKP_TABLE(vkp_span, spans);
    VKP_TABLE(vkp_constant, constants); // in order of place, and then those that set_up stages
    VKP_TABLE(vkp_image, images);
    VKP_TABLE(vkp_shader, shaders);
    VKP_TABLE(char *const, layouts); // a letter a binding: buffer, parameters, image that is read, or written
    VKP_TABLE(vkp_pipeline, pipelines);
    VKP_TABLE(vkp_launch, launches);

    VKP_TABLE(vkp_symbol, symbols);
    VKP_TABLE(vkp_port, inputs);
    VKP_TABLE(vkp_port, outputs);
    VKP_TABLE(vkp_state, states);
    VKP_TABLE(vkp_condition, conditions); // on the sizes of the inputs
    VKP_TABLE(char *const, faults);
    VKP_TABLE(vkp_probe, probes);
    uint32_t status; // a span
    uint32_t derived_count, slot_count;
    bool reads_back;

    bool has_sample;
    VKP_TABLE(int64_t, sample_sizes); // by symbol
    VKP_TABLE(vkp_piece, sample_inputs);
    VKP_TABLE(vkp_expected, sample_outputs);

    bool (*evaluate)(int64_t *v); // fills the slots from the symbols; false if a value does not fit
    void (*set_up)(vkplan_session *s, const int64_t *v);
    void (*run)(vkplan_session *s, const int64_t *v);
} vkp_variant;

typedef struct vkp_checksum {
    uint64_t sum, weighted_sum;
} vkp_checksum;

typedef struct vkp_plan {
    const char *identity; // of this export, in hexadecimal; the weights file starts with it
    uint64_t weights_bytes;
    vkp_checksum weights_checksum;
    VKP_TABLE(vkp_variant *const, variants);
} vkp_plan;

extern const vkp_plan vkp_model;

// Steps. Once one has failed, the rest do nothing and every flag reads as false.
void vkp_dispatch(vkplan_session *s, uint32_t launch, int64_t x, int64_t y, int64_t z, int64_t flops, int64_t nbytes);
void vkp_barrier(vkplan_session *s);
void vkp_copy(vkplan_session *s, uint32_t source, uint32_t destination);
void vkp_fill(vkplan_session *s, uint32_t span, uint32_t word);
void vkp_bind(vkplan_session *s, uint32_t symbol, uint32_t source, const char *message);
void vkp_check(vkplan_session *s, int64_t condition, const char *message);
void vkp_stage(vkplan_session *s, uint32_t constant);
void vkp_wait(vkplan_session *s);
bool vkp_flag(vkplan_session *s, uint32_t span);
bool vkp_is_well(const vkplan_session *s);

// Operators that C lacks. The first two are for operands whose bounds do not rule out an overflow.
int64_t vkp_add(int64_t a, int64_t b, bool *fits);
int64_t vkp_mul(int64_t a, int64_t b, bool *fits);
int64_t vkp_floordiv(int64_t a, int64_t b);
int64_t vkp_mod(int64_t a, int64_t b);
int64_t vkp_min(int64_t a, int64_t b);
int64_t vkp_max(int64_t a, int64_t b);

#endif
