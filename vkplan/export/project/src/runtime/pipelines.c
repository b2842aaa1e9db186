// Building a variant's pipelines, on every core.
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define MAY_BE_SLICED \
    1000 // the id of a specialisation constant, without which a shader need not read its slice's start
#define PIPELINES_FOLDER "pipelines"

static VkDescriptorType vkp_descriptor_type(char letter) {
    switch (letter) {
    case 'b': return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    case 'p': return VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
    case 'r': return VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE;
    default: return VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
    }
}

static bool make_layout(vkplan_session *s, vkp_layout *layout, const char *letters) {
    uint32_t count = (uint32_t)strlen(letters);
    VkDescriptorSetLayoutBinding *bindings = vkp_allocate(count, sizeof *bindings, &s->error);
    if (!bindings) return false;
    for (uint32_t n = 0; n < count; n++)
        bindings[n] =
            (VkDescriptorSetLayoutBinding){n, vkp_descriptor_type(letters[n]), 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set_info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, NULL, 0, count,
                                                bindings};
    vkp_layout made;
    VkResult result = VK(s, CreateDescriptorSetLayout, &set_info, NULL, &made.set);
    free(bindings);
    if (!vkp_succeeded(result, "making a layout", &s->error)) return false;
    layout->set = made.set;
    VkPushConstantRange slice_start = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
    VkPipelineLayoutCreateInfo info = {
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, NULL, 0, 1, &made.set, 1, &slice_start};
    if (!vkp_succeeded(VK(s, CreatePipelineLayout, &info, NULL, &made.pipeline), "making a layout", &s->error))
        return false;
    *layout = made;
    return true;
}

// The code is copied, since the application's weights need not be aligned.
static VkResult make_module(const vkplan_session *s, vkp_piece spirv, VkShaderModule *module) {
    uint32_t *code = malloc((size_t)spirv.nbytes);
    if (!code) return VK_ERROR_OUT_OF_HOST_MEMORY;
    memcpy(code, s->weights + spirv.offset, (size_t)spirv.nbytes);
    VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, NULL, 0, (size_t)spirv.nbytes, code};
    VkResult result = VK(s, CreateShaderModule, &info, NULL, module);
    free(code);
    return result;
}

static VkResult compile_pipeline(const vkplan_session *s, VkPipelineCache cache, const vkp_pipeline *pipeline,
                                 const VkSpecializationInfo *constants, VkPipeline *handle) {
    const vkp_shader *shader = &s->plan->shaders[pipeline->shader];
    const vkp_abilities *device = &s->device->adapter.abilities;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pin = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, shader->subgroup_size};
    // The shaders guard their own accesses. Unless told not to, a driver may test every one again.
    vkp_robustness unchecked = {VKP_TYPE_ROBUSTNESS_INFO, NULL, VKP_ROBUSTNESS_DISABLED, VKP_ROBUSTNESS_DISABLED, 0, 0};
    bool is_full = shader->subgroup_size && device->features & VKP_FULL_SUBGROUPS;
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .pNext = device->features & VKP_UNCHECKED_ACCESS ? &unchecked : NULL,
        .stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage.pNext = shader->subgroup_size && device->max_pinned_subgroups ? &pin : NULL,
        .stage.flags = is_full ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
        .stage.stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .stage.pName = "main",
        .stage.pSpecializationInfo = constants,
        .layout = s->layouts[pipeline->layout].pipeline,
    };
    VkResult result = make_module(s, shader->spirv, &info.stage.module);
    if (result < 0) return result;
    result = VK(s, CreateComputePipelines, cache, 1, &info, NULL, handle);
    VK(s, DestroyShaderModule, info.stage.module, NULL);
    return result;
}

typedef struct building {
    const vkplan_session *s;
    VkPipelineCache cache;
    VkResult *results;
} building;

static void build_pipeline(void *context, size_t number) {
    const building *work = context;
    const vkplan_session *s = work->s;
    const vkp_pipeline *pipeline = &s->plan->pipelines[number];
    uint32_t last = pipeline->constant_count, *words = calloc(last + 1, sizeof *words);
    VkSpecializationMapEntry *entries = calloc(last + 1, sizeof *entries);
    work->results[number] = VK_ERROR_OUT_OF_HOST_MEMORY;
    if (words && entries) {
        for (uint32_t n = 0; n < last; n++) words[n] = s->plan->words[pipeline->constants + n];
        words[last] = vkp_estimate_seconds(s, pipeline->most_flops, pipeline->most_bytes) > VKP_SUBMIT_SECONDS;
        for (uint32_t n = 0; n <= last; n++)
            entries[n] = (VkSpecializationMapEntry){n < last ? n : MAY_BE_SLICED, 4 * n, sizeof *words};
        VkSpecializationInfo constants = {last + 1, entries, (last + 1) * sizeof *words, words};
        work->results[number] = compile_pipeline(s, work->cache, pipeline, &constants, &s->pipelines[number]);
    }
    free(words);
    free(entries);
}

static void store_pipelines(const vkplan_session *s, VkPipelineCache cache) {
    size_t nbytes = 0;
    uint8_t *data = VK(s, GetPipelineCacheData, cache, &nbytes, NULL) == VK_SUCCESS ? malloc(nbytes) : NULL;
    if (data && VK(s, GetPipelineCacheData, cache, &nbytes, data) == VK_SUCCESS)
        vkp_write_cache(s, PIPELINES_FOLDER, (vkp_bytes){data, nbytes});
    free(data);
}

static void build_all(vkplan_session *s, VkResult *results) {
    building work = {.s = s, .results = results};
    vkp_bytes file, stored;
    bool is_stored = vkp_read_cache(s, PIPELINES_FOLDER, &file, &stored);
    VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, NULL, 0, stored.nbytes,
                                      stored.data};
    VkResult result = VK(s, CreatePipelineCache, &info, NULL, &work.cache);
    vkp_unmap_file(file);
    if (!vkp_succeeded(result, "making a pipeline cache", &s->error)) return;
    vkp_join_team(vkp_start_team(build_pipeline, &work, s->plan->pipelines_count, vkp_processors()));
    for (uint32_t n = 0; n < s->plan->pipelines_count; n++) vkp_succeeded(results[n], "building a pipeline", &s->error);
    if (!is_stored && vkp_is_well(s)) store_pipelines(s, work.cache);
    VK(s, DestroyPipelineCache, work.cache, NULL);
}

static bool vkp_build_pipelines(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    s->layouts = vkp_allocate(plan->layouts_count, sizeof *s->layouts, &s->error);
    s->pipelines = vkp_allocate(plan->pipelines_count, sizeof *s->pipelines, &s->error);
    VkResult *results = vkp_allocate(plan->pipelines_count, sizeof *results, &s->error);
    for (uint32_t n = 0; n < plan->layouts_count && vkp_is_well(s); n++)
        make_layout(s, &s->layouts[n], plan->layouts[n]);
    if (plan->pipelines_count && vkp_is_well(s)) build_all(s, results);
    free(results);
    return vkp_is_well(s);
}

static void vkp_free_pipelines(vkplan_session *s) {
    for (uint32_t n = 0; s->pipelines && n < s->plan->pipelines_count; n++)
        VK(s, DestroyPipeline, s->pipelines[n], NULL);
    for (uint32_t n = 0; s->layouts && n < s->plan->layouts_count; n++) {
        VK(s, DestroyPipelineLayout, s->layouts[n].pipeline, NULL);
        VK(s, DestroyDescriptorSetLayout, s->layouts[n].set, NULL);
    }
    free(s->pipelines);
    free(s->layouts);
}
