// Gathering commands and submitting them.
//
// A run gathers its commands anew, as plain data, which takes nanoseconds each. A list that is equal to a recent one
// takes that one's command buffer. So nothing is recorded twice, whether for a loop, a size or a growing cache.
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define MOST_COMMANDS 16384 // in a list
#define POLL_SECONDS 0.03   // waking from a blocking wait can take 0.3 ms, which a longer run does not notice

static bool vkp_lose(vkplan_session *s) {
    s->is_lost = true;
    s->error.status = VKPLAN_ERROR_LOST;
    return false;
}

static bool survived(vkplan_session *s, VkResult result, const char *doing) {
    return vkp_succeeded(result, doing, &s->error) || vkp_lose(s);
}

static bool vkp_open_queue(vkplan_session *s) {
    vkp_queue *queue = &s->queue;
    VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, s->device->queue_family};
    VkFenceCreateInfo fence_info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkCommandPool pool;
    VkFence fence;
    if (!vkp_succeeded(VK(s, CreateCommandPool, &pool_info, NULL, &pool), "making a pool", &s->error)) return false;
    queue->pool = pool;
    if (!vkp_succeeded(VK(s, CreateFence, &fence_info, NULL, &fence), "making a fence", &s->error)) return false;
    queue->fence = fence;
    return true;
}

static void vkp_close_queue(vkplan_session *s) {
    vkp_queue *queue = &s->queue;
    if (s->is_lost) s->vk->QueueWaitIdle(s->device->queue); // a wait may have failed
    VK(s, DestroyFence, queue->fence, NULL);
    VK(s, DestroyCommandPool, queue->pool, NULL);
    for (size_t n = 0; n < VKP_REMEMBERED_LISTS; n++) free(queue->recordings[n].list.commands);
    free(queue->gathered.commands);
}

static void vkp_forget_recordings(vkplan_session *s) {
    for (size_t n = 0; n < VKP_REMEMBERED_LISTS; n++) s->queue.recordings[n].list.count = 0;
}

static bool make_room(vkplan_session *s, vkp_list *list, size_t count) {
    if (count <= list->capacity) return true;
    vkp_command *commands = vkp_allocate(2 * (uint64_t)count, sizeof *commands, &s->error);
    if (!commands) return vkp_lose(s);
    if (list->count) memcpy(commands, list->commands, list->count * sizeof *commands);
    free(list->commands);
    list->commands = commands;
    list->capacity = 2 * count;
    return true;
}

static void submit_and_wait(vkplan_session *s) {
    vkp_queue *queue = &s->queue;
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .commandBufferCount = queue->pending_count,
        .pCommandBuffers = queue->pending,
    };
    queue->pending_count = 0;
    if (!info.commandBufferCount || s->is_lost ||
        !survived(s, VK(s, ResetFences, 1, &queue->fence), "submitting work") ||
        !survived(s, s->vk->QueueSubmit(s->device->queue, 1, &info, queue->fence), "submitting work"))
        return;
    VkResult result = VK_NOT_READY;
    if (s->device->adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) // polling would slow its work
        for (double end = vkp_seconds() + POLL_SECONDS; result > 0 && vkp_seconds() < end;)
            result = VK(s, GetFenceStatus, queue->fence);
    while (result > 0) result = VK(s, WaitForFences, 1, &queue->fence, VK_TRUE, UINT64_MAX);
    survived(s, result, "running");
}

static vkp_recording *find_recording(vkp_queue *queue) {
    const vkp_list *list = &queue->gathered;
    for (vkp_recording *each = queue->recordings; each < queue->recordings + VKP_REMEMBERED_LISTS; each++)
        if (each->list.count == list->count &&
            memcmp(each->list.commands, list->commands, list->count * sizeof *list->commands) == 0)
            return each;
    return NULL;
}

// Takes the place of the recording that was used longest ago, which cannot be pending.
static vkp_recording *make_recording(vkplan_session *s) {
    vkp_queue *queue = &s->queue;
    vkp_recording *oldest = queue->recordings;
    for (vkp_recording *each = oldest; each < queue->recordings + VKP_REMEMBERED_LISTS; each++)
        if (each->last_use < oldest->last_use) oldest = each;
    oldest->list.count = 0;
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, queue->pool,
                                        VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    if ((!oldest->handle && !survived(s, VK(s, AllocateCommandBuffers, &info, &oldest->handle), "recording")) ||
        !survived(s, s->vk->BeginCommandBuffer(oldest->handle, &begin), "recording"))
        return NULL;
    vkp_write_commands(s, oldest->handle, &queue->gathered, queue->is_foreign);
    if (!survived(s, s->vk->EndCommandBuffer(oldest->handle), "recording")) return NULL;
    if (!queue->is_foreign) { // the application may destroy its buffer, and get the same handle for another
        vkp_list emptied = oldest->list;
        oldest->list = queue->gathered;
        queue->gathered = emptied;
    }
    return oldest;
}

static bool is_pending(const vkp_queue *queue, VkCommandBuffer handle) {
    for (uint32_t n = 0; n < queue->pending_count; n++)
        if (queue->pending[n] == handle) return true;
    return false;
}

static void vkp_start_list(vkplan_session *s) {
    s->queue.gathered.count = 0;
    s->queue.owes_barrier = s->queue.is_foreign = false;
}

static void vkp_end_list(vkplan_session *s) {
    vkp_queue *queue = &s->queue;
    if (queue->only_gathers) {
        vkp_barrier(s);
        return;
    }
    if (queue->gathered.count && !s->is_lost) {
        vkp_recording *recording = queue->is_foreign ? NULL : find_recording(queue);
        if (recording || (recording = make_recording(s)) != NULL) {
            if (queue->pending_count == VKP_MOST_PENDING_LISTS || is_pending(queue, recording->handle))
                submit_and_wait(s);
            queue->pending[queue->pending_count++] = recording->handle;
            recording->last_use = ++queue->uses;
        }
    }
    vkp_start_list(s);
}

static bool vkp_flush(vkplan_session *s) {
    vkp_end_list(s);
    submit_and_wait(s);
    s->queue.seconds = 0;
    return vkp_is_well(s);
}

// A barrier is recorded only between commands that really run.
void vkp_barrier(vkplan_session *s) { s->queue.owes_barrier = s->queue.gathered.count > 0; }

static void vkp_gather(vkplan_session *s, vkp_command command, double seconds) {
    vkp_queue *queue = &s->queue;
    if (!queue->only_gathers && queue->seconds + seconds > VKP_SUBMIT_SECONDS) vkp_flush(s);
    if (!queue->only_gathers && queue->gathered.count == MOST_COMMANDS) vkp_end_list(s);
    if (s->is_lost || !make_room(s, &queue->gathered, queue->gathered.count + 1)) return;
    command.follows_barrier = queue->owes_barrier;
    queue->gathered.commands[queue->gathered.count++] = command;
    queue->owes_barrier = false;
    queue->seconds += seconds;
}

static void vkp_gather_copy(vkplan_session *s, VkBuffer source, uint64_t from, VkBuffer destination, uint64_t to,
                            uint64_t nbytes) {
    vkp_command command = {.verb = VKP_COPY, .source = source, .destination = destination, .range = {from, to, nbytes}};
    if (nbytes) vkp_gather(s, command, vkp_estimate_seconds(s, 0, (int64_t)nbytes));
}

static void vkp_gather_fill(vkplan_session *s, VkBuffer buffer, uint64_t offset, uint64_t nbytes, uint32_t word) {
    vkp_command command = {.verb = VKP_FILL, .number = word, .destination = buffer, .range = {0, offset, nbytes}};
    vkp_gather(s, command, vkp_estimate_seconds(s, 0, (int64_t)nbytes));
}
