// Writing a list of commands into a command buffer.
//
// Each ends with a full barrier. So any can follow any other, and the host can read what they wrote.
#include "session.h"

typedef struct scope {
    VkPipelineStageFlags stages;
    VkAccessFlags accesses;
} scope;

static const scope SHADERS = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                              VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
static const scope TRANSFERS = {VK_PIPELINE_STAGE_TRANSFER_BIT,
                                VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT};
static const scope HOST = {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT};
static const scope ANY_COMMAND = {VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

static scope either(scope a, scope b) { return (scope){a.stages | b.stages, a.accesses | b.accesses}; }

static void write_barrier(const vkplan_session *s, VkCommandBuffer handle, scope before, scope after) {
    VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, before.accesses & WRITES, after.accesses};
    s->vk->CmdPipelineBarrier(handle, before.stages, after.stages, 0, 1, &memory, 0, NULL, 0, NULL);
}

static void vkp_write_outer_barrier(const vkplan_session *s, VkCommandBuffer handle) {
    write_barrier(s, handle, ANY_COMMAND, either(ANY_COMMAND, HOST));
}

static void write_dispatch(const vkplan_session *s, VkCommandBuffer handle, const vkp_command *command) {
    uint32_t pipeline = s->plan->launches[command->number].pipeline;
    VkPipelineLayout layout = s->layouts[s->plan->pipelines[pipeline].layout].pipeline;
    VkPipelineBindPoint compute = VK_PIPELINE_BIND_POINT_COMPUTE;
    s->vk->CmdBindPipeline(handle, compute, s->pipelines[pipeline]);
    s->vk->CmdBindDescriptorSets(handle, compute, layout, 0, 1, &s->sets[command->number], 0, NULL);
    s->vk->CmdPushConstants(handle, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof command->first, &command->first);
    s->vk->CmdDispatch(handle, command->extent[0], command->extent[1], command->extent[2]);
}

// Gives an image the layout that it keeps.
static void write_preparation(const vkplan_session *s, VkCommandBuffer handle, VkImage image) {
    VkImageMemoryBarrier transition = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        .dstAccessMask = ANY_COMMAND.accesses,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .image = image,
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1},
    };
    s->vk->CmdPipelineBarrier(handle, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, ANY_COMMAND.stages, 0, 0, NULL, 0, NULL, 1,
                              &transition);
}

static void write_rows(const vkplan_session *s, VkCommandBuffer handle, const vkp_command *command) {
    VkBufferImageCopy rows = {
        .bufferOffset = command->range.srcOffset,
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
        .imageOffset = {0, (int32_t)command->first, 0},
        .imageExtent = {command->extent[0], command->extent[1], 1},
    };
    VkImage image = s->textures[command->number].handle;
    s->vk->CmdCopyBufferToImage(handle, command->source, image, VK_IMAGE_LAYOUT_GENERAL, 1, &rows);
}

static void write_command(const vkplan_session *s, VkCommandBuffer handle, const vkp_command *command) {
    const VkBufferCopy *range = &command->range;
    switch ((vkp_verb)command->verb) {
    case VKP_DISPATCH: write_dispatch(s, handle, command); break;
    case VKP_COPY: s->vk->CmdCopyBuffer(handle, command->source, command->destination, 1, range); break;
    case VKP_FILL:
        s->vk->CmdFillBuffer(handle, command->destination, range->dstOffset, range->size, command->number);
        break;
    case VKP_PREPARE_IMAGE: write_preparation(s, handle, s->textures[command->number].handle); break;
    case VKP_COPY_TO_IMAGE: write_rows(s, handle, command); break;
    }
}

static void vkp_write_commands(const vkplan_session *s, VkCommandBuffer handle, const vkp_list *list, bool is_foreign) {
    scope all = either(SHADERS, TRANSFERS);
    bool had_transfer = false;
    if (is_foreign) vkp_write_outer_barrier(s, handle);
    for (size_t start = 0, end = 0; start < list->count; start = end) {
        bool has_transfer = false;
        do has_transfer |= list->commands[end++].verb != VKP_DISPATCH;
        while (end < list->count && !list->commands[end].follows_barrier);
        scope ordered = had_transfer || has_transfer ? all : SHADERS; // one between shaders alone costs less
        if (start) write_barrier(s, handle, ordered, ordered);
        for (size_t n = start; n < end; n++) write_command(s, handle, &list->commands[n]);
        had_transfer = has_transfer;
    }
    if (is_foreign) vkp_write_outer_barrier(s, handle);
    else write_barrier(s, handle, all, either(all, HOST));
}
