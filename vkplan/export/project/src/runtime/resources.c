// What a variant's steps refer to, on the device.
#include <stdlib.h>
#include <string.h>

#include "session.h"

// Shaders write an output block up to this size across the bus. That saves a copy, but scattered writes are slow there.
#define DIRECT_OUTPUT_BYTES (16 << 10)
#define DIRECT_INPUT_BYTES (1 << 30) // the host writes an input block up to this size across the bus, if it can
#define PARAMETERS_ALIGNMENT 256

static vkp_place best_place(const vkp_block *block, bool is_unified) {
    switch (block->role) {
    case VKP_CONTROL: return VKP_COHERENT;
    case VKP_INPUT: return is_unified || block->nbytes <= DIRECT_INPUT_BYTES ? VKP_UPLOAD : VKP_ON_DEVICE;
    case VKP_WEIGHTS:
    case VKP_STAGING: return is_unified ? VKP_UPLOAD : VKP_ON_DEVICE;
    case VKP_OUTPUT:
        if (block->nbytes <= DIRECT_OUTPUT_BYTES && !block->is_read_by_shaders) return VKP_ON_HOST;
        return is_unified ? VKP_SHARED : VKP_ON_DEVICE;
    default: return VKP_ON_DEVICE;
    }
}

static bool make_memory(vkplan_session *s, bool of_weights) {
    const vkp_variant *plan = s->plan;
    for (uint32_t n = 0; n < plan->blocks_count; n++) {
        const vkp_block *block = &plan->blocks[n];
        vkp_place best = best_place(block, vkp_is_unified(s->device));
        if ((block->role >= VKP_WEIGHTS) == of_weights &&
            !vkp_make_buffer(s, &s->blocks[n], block->nbytes, best, best == VKP_COHERENT ? best : VKP_ON_DEVICE))
            return false;
    }
    for (uint32_t n = 0; n < plan->images_count; n++)
        if ((plan->images[n].data.nbytes > 0) == of_weights && !vkp_make_texture(s, &s->textures[n], &plan->images[n]))
            return false;
    return true;
}

static void write_descriptor(const vkplan_session *s, VkDescriptorSet set, uint32_t slot, char letter,
                             uint32_t resource) {
    VkDescriptorBufferInfo buffer = {s->parameters.handle, 0, s->parameters.nbytes};
    VkDescriptorImageInfo image = {.imageLayout = VK_IMAGE_LAYOUT_GENERAL};
    if (letter == 'b') {
        const vkp_span *span = &s->plan->spans[resource];
        buffer = (VkDescriptorBufferInfo){s->blocks[span->block].handle, span->offset, span->nbytes};
    } else if (letter != 'p') {
        image.imageView = s->textures[resource].view;
    }
    VkWriteDescriptorSet write = {
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = set,
        .dstBinding = slot,
        .descriptorCount = 1,
        .descriptorType = vkp_descriptor_type(letter),
        .pImageInfo = &image,
        .pBufferInfo = &buffer,
    };
    VK(s, UpdateDescriptorSets, 1, &write, 0, NULL);
}

static uint32_t layout_of(const vkp_variant *plan, uint32_t launch) {
    return plan->pipelines[plan->launches[launch].pipeline].layout;
}

static bool make_descriptor_pool(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    VkDescriptorPoolSize sizes[4];
    VkDescriptorPoolCreateInfo info = {
        VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, NULL, 0, plan->launches_count, 0, sizes};
    for (const char *kind = "bprw"; *kind; kind++) {
        uint32_t count = 0;
        for (uint32_t n = 0; n < plan->launches_count; n++)
            for (const char *letter = plan->layouts[layout_of(plan, n)]; *letter; letter++) count += *letter == *kind;
        if (count) sizes[info.poolSizeCount++] = (VkDescriptorPoolSize){vkp_descriptor_type(*kind), count};
    }
    VkDescriptorPool pool;
    if (!vkp_succeeded(VK(s, CreateDescriptorPool, &info, NULL, &pool), "making descriptors", &s->error)) return false;
    s->descriptor_pool = pool;
    return true;
}

static bool make_descriptors(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    if (plan->launches_count && !make_descriptor_pool(s)) return false;
    for (uint32_t n = 0; n < plan->launches_count; n++) {
        const char *letters = plan->layouts[layout_of(plan, n)];
        VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, s->descriptor_pool, 1,
                                            &s->layouts[layout_of(plan, n)].set};
        if (!vkp_succeeded(VK(s, AllocateDescriptorSets, &info, &s->sets[n]), "making descriptors", &s->error))
            return false;
        for (uint32_t slot = 0; letters[slot]; slot++)
            write_descriptor(s, s->sets[n], slot, letters[slot], plan->words[plan->launches[n].resources + slot]);
    }
    return true;
}

static bool vkp_make_resources(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    uint64_t words = plan->symbols_count + plan->derived_count; // and one for the count of runs
    uint64_t parameter_bytes = (4 * words / PARAMETERS_ALIGNMENT + 1) * PARAMETERS_ALIGNMENT;
    s->blocks = vkp_allocate(plan->blocks_count, sizeof *s->blocks, &s->error);
    s->textures = vkp_allocate(plan->images_count, sizeof *s->textures, &s->error);
    s->sets = vkp_allocate(plan->launches_count, sizeof *s->sets, &s->error);
    // What comes last moves to the host if the device is full. Weights lose least by that: they are only read.
    return vkp_is_well(s) && vkp_make_buffer(s, &s->parameters, parameter_bytes, VKP_UPLOAD, VKP_COHERENT) &&
           make_memory(s, false) && make_memory(s, true) && make_descriptors(s);
}

// What the host can reach, it zeroes only around the constants.
static void zero_block(vkplan_session *s, uint32_t block) {
    const vkp_buffer *buffer = &s->blocks[block];
    if (!buffer->mapped) {
        vkp_gather_fill(s, buffer->handle, 0, buffer->nbytes / 4 * 4, 0);
        return;
    }
    uint64_t start = 0;
    for (uint32_t n = 0; n < s->plan->constants_count; n++) {
        const vkp_constant *constant = &s->plan->constants[n];
        const vkp_span *span = &s->plan->spans[constant->span];
        if (span->block != block) continue;
        memset(buffer->mapped + start, 0, (size_t)(span->offset - start));
        start = span->offset + constant->data.nbytes;
    }
    memset(buffer->mapped + start, 0, (size_t)(buffer->nbytes - start));
}

void vkp_stage(vkplan_session *s, uint32_t number) {
    const vkp_constant *constant = &s->plan->constants[number];
    const vkp_span *span = &s->plan->spans[constant->span];
    vkp_upload(s, &s->blocks[span->block], span->offset, s->weights + constant->data.offset, constant->data.nbytes);
}

static bool probes_pass(vkplan_session *s) {
    for (uint32_t n = 0; n < s->plan->probes_count; n++)
        if (*vkp_word(s, s->plan->probes[n].verdict))
            return vkp_fail(&s->error, VKPLAN_ERROR_UNSUPPORTED, "a trial shows that the driver lacks %s",
                            s->plan->probes[n].feature);
    return true;
}

static bool vkp_set_up(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    for (uint32_t n = 0; n < plan->blocks_count; n++)
        if (plan->blocks[n].role == VKP_WEIGHTS || plan->blocks[n].role == VKP_CONTROL) zero_block(s, n);
    vkp_barrier(s);
    for (uint32_t n = 0; n < plan->constants_count; n++)
        if (plan->blocks[plan->spans[plan->constants[n].span].block].role != VKP_STAGING) vkp_stage(s, n);
    for (uint32_t n = 0; n < plan->images_count; n++) vkp_upload_image(s, n);
    vkp_barrier(s);
    plan->set_up(s, s->values);
    if (!vkp_end_transfers(s)) return false;
    for (uint32_t n = 0; n < plan->blocks_count; n++)
        if (plan->blocks[n].role == VKP_STAGING) vkp_free_buffer(s, &s->blocks[n]);
    return probes_pass(s);
}

static void vkp_free_resources(vkplan_session *s) {
    VK(s, DestroyDescriptorPool, s->descriptor_pool, NULL);
    for (uint32_t n = 0; s->textures && n < s->plan->images_count; n++) vkp_free_texture(s, &s->textures[n]);
    for (uint32_t n = 0; s->blocks && n < s->plan->blocks_count; n++) vkp_free_buffer(s, &s->blocks[n]);
    vkp_free_buffer(s, &s->parameters);
    vkp_free_buffer(s, &s->staging);
    free(s->blocks);
    free(s->textures);
    free(s->sets);
}
