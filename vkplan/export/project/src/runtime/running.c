// Taking one run through the device, or into the application's command buffer.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define STAGED_WHOLE_BYTES (256 << 10) // up to this, a whole span is copied, so that one list serves every size

static const vkplan_destination KEPT = {.data = NULL};

static bool vkp_is_usable(vkplan_session *s) {
    return !s->is_lost || vkp_fail(&s->error, VKPLAN_ERROR_LOST, "the session was lost; close it, and load it again");
}

static bool accept_inputs(vkplan_session *s, const vkplan_source *inputs) {
    s->has_results = false;
    if (!vkp_is_usable(s) || !vkp_find_next_sizes(s)) return false;
    for (uint32_t n = 0; n < s->plan->inputs_count; n++) {
        const vkp_port *port = &s->plan->inputs[n];
        uint64_t nbytes = s->inputs[n].nbytes;
        if (!inputs || (nbytes && !inputs[n].data == !inputs[n].buffer))
            return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "give input '%s' either data or a buffer", port->name);
        if (inputs[n].nbytes != nbytes) {
            vkplan_tensor tensor;
            vkp_measure(s, port, s->next, &tensor);
            vkp_fail(&s->error, VKPLAN_ERROR_INPUT,
                     "input '%s' has %" PRIu64 " bytes, but must have %" PRIu64 ", as %s", port->name, inputs[n].nbytes,
                     nbytes, port->type);
            vkp_explain_shape(&s->error, &tensor);
            return false;
        }
    }
    memcpy(s->values, s->next, s->plan->slot_count * sizeof *s->values);
    return true;
}

static bool accept_outputs(vkplan_session *s, const vkplan_destination *outputs) {
    for (uint32_t n = 0; n < s->plan->outputs_count; n++) {
        const vkp_port *port = &s->plan->outputs[n];
        const vkplan_destination *output = outputs ? &outputs[n] : &KEPT;
        uint64_t *nbytes = &s->outputs[n].nbytes;
        s->outputs[n].arrival = NULL;
        if (!vkp_bytes_at(s, port, s->values, nbytes)) return false;
        if (output->data && output->buffer)
            return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "output '%s' has both data and a buffer", port->name);
        if ((output->data || output->buffer) && output->nbytes < *nbytes)
            return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT,
                            "output '%s' has room for %" PRIu64 " bytes, but needs %" PRIu64, port->name,
                            output->nbytes, *nbytes);
    }
    return true;
}

// Returns how many bytes to copy, or 0 after a failure. No command that is still to run may use the old buffer.
static uint64_t make_staging(vkplan_session *s, vkp_crossing *crossing, const vkp_span *span) {
    uint64_t nbytes = span->nbytes <= STAGED_WHOLE_BYTES ? span->nbytes : crossing->nbytes;
    if (nbytes <= crossing->staging.nbytes) return nbytes;
    uint64_t room = vkp_least(span->nbytes, vkp_most(nbytes, 2 * crossing->staging.nbytes));
    vkp_free_buffer(s, &crossing->staging);
    return vkp_make_buffer(s, &crossing->staging, room, VKP_ON_HOST, VKP_ON_HOST) ? nbytes : 0;
}

// The application's buffers get lists of their own, so that the rest can be remembered.
static void gather_foreign_copy(vkplan_session *s, VkBuffer source, uint64_t from, VkBuffer destination, uint64_t to,
                                uint64_t nbytes) {
    if (!nbytes) return;
    if (!s->queue.is_foreign) vkp_end_list(s);
    vkp_gather_copy(s, source, from, destination, to, nbytes);
    s->queue.is_foreign = true;
}

static void copy_in(vkplan_session *s, const vkplan_source *inputs) {
    for (uint32_t n = 0; n < s->plan->inputs_count && vkp_is_well(s); n++) {
        const vkp_span *span = &s->plan->spans[s->plan->inputs[n].span];
        const vkp_buffer *block = &s->blocks[span->block];
        vkp_crossing *input = &s->inputs[n];
        if (!inputs[n].data || !input->nbytes) continue;
        if (block->mapped) {
            vkp_upload(s, block, span->offset, inputs[n].data, input->nbytes);
            continue;
        }
        uint64_t nbytes = make_staging(s, input, span);
        if (nbytes) vkp_upload(s, &input->staging, 0, inputs[n].data, input->nbytes);
        vkp_gather_copy(s, input->staging.handle, 0, block->handle, span->offset, nbytes);
    }
    for (uint32_t n = 0; n < s->plan->inputs_count; n++) {
        const vkp_span *span = &s->plan->spans[s->plan->inputs[n].span];
        if (inputs[n].buffer)
            gather_foreign_copy(s, inputs[n].buffer, inputs[n].offset, s->blocks[span->block].handle, span->offset,
                                inputs[n].nbytes);
    }
    if (s->queue.is_foreign) vkp_end_list(s);
    vkp_barrier(s);
}

static void bring_to_host(vkplan_session *s, uint32_t number) {
    const vkp_span *span = &s->plan->spans[s->plan->outputs[number].span];
    const vkp_buffer *block = &s->blocks[span->block];
    vkp_crossing *output = &s->outputs[number];
    bool is_readable = block->memory.place >= VKP_SHARED;
    output->arrival = is_readable ? block : &output->staging;
    output->offset = is_readable ? span->offset : 0;
    if (!is_readable)
        vkp_gather_copy(s, block->handle, span->offset, output->staging.handle, 0, make_staging(s, output, span));
}

static void copy_out(vkplan_session *s, const vkplan_destination *outputs) {
    vkp_barrier(s);
    for (uint32_t n = 0; n < s->plan->outputs_count && !s->queue.only_gathers; n++)
        if (s->outputs[n].nbytes && !(outputs && outputs[n].buffer)) bring_to_host(s, n);
    for (uint32_t n = 0; outputs && n < s->plan->outputs_count && vkp_is_well(s); n++) {
        const vkp_span *span = &s->plan->spans[s->plan->outputs[n].span];
        if (outputs[n].buffer)
            gather_foreign_copy(s, s->blocks[span->block].handle, span->offset, outputs[n].buffer, outputs[n].offset,
                                s->outputs[n].nbytes);
    }
}

static bool gather_all(vkplan_session *s, const vkplan_source *inputs, const vkplan_destination *outputs) {
    copy_in(s, inputs);
    s->plan->run(s, s->values);
    if (vkp_is_well(s) && accept_outputs(s, outputs) && vkp_presents_fit(s, s->scratch)) copy_out(s, outputs);
    return vkp_is_well(s);
}

static bool collect(vkplan_session *s, const vkplan_destination *outputs) {
    for (uint32_t n = 0; n < s->plan->outputs_count; n++) {
        vkp_crossing *output = &s->outputs[n];
        if (!output->arrival) continue;
        if (!vkp_refresh(s, output->arrival, output->offset, output->nbytes)) return false;
        if (!outputs || !outputs[n].data) continue;
        vkp_copy_on_host(outputs[n].data, output->arrival->mapped + output->offset, output->nbytes);
        output->arrival = NULL;
    }
    return true;
}

static void succeed(vkplan_session *s) {
    vkp_keep_state(s, s->scratch);
    s->has_results = true;
}

static void vkp_run(vkplan_session *s, const vkplan_source *inputs, const vkplan_destination *outputs) {
    if (!accept_inputs(s, inputs) || !vkp_check_status(s)) return; // a recorded run may have spoilt the state
    vkp_write_parameters(s, (void *)s->parameters.mapped);
    bool has_begun = vkp_begin_state(s);
    if (has_begun) gather_all(s, inputs, outputs);
    vkp_flush(s);
    s->runs++;
    if (!s->is_lost && vkp_check_status(s) && vkp_is_well(s) && collect(s, outputs)) succeed(s);
    else if (has_begun) vkp_undo_state(s);
}

vkplan_status vkplan_run(vkplan_session *s, const vkplan_source *inputs, const vkplan_destination *outputs,
                         vkplan_error *error) {
    vkp_run(s, inputs, outputs);
    return vkp_report(&s->error, error);
}

static bool is_recordable(vkplan_session *s, const vkplan_source *inputs, const vkplan_destination *outputs) {
    bool is_on_host = false;
    for (uint32_t n = 0; n < s->plan->inputs_count; n++) is_on_host |= inputs[n].data != NULL;
    for (uint32_t n = 0; outputs && n < s->plan->outputs_count; n++) is_on_host |= outputs[n].data != NULL;
    if (s->plan->reads_back)
        return vkp_fail(&s->error, VKPLAN_ERROR_UNSUPPORTED,
                        "the host must read a flag or a size in the middle of this model, so it cannot be recorded");
    return !is_on_host || vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "a recorded run's tensors must be in buffers");
}

// The parameters travel in the command buffer, so that runs at different sizes can be pending together.
static void write_with_parameters(vkplan_session *s, VkCommandBuffer commands, uint32_t *parameters) {
    vkp_write_parameters(s, parameters);
    vkp_write_outer_barrier(s, commands);
    s->vk->CmdUpdateBuffer(commands, s->parameters.handle, 0, s->parameters.nbytes, parameters);
    vkp_write_commands(s, commands, &s->queue.gathered, true);
    s->runs++;
}

static void record(vkplan_session *s, VkCommandBuffer commands, const vkplan_source *inputs,
                   const vkplan_destination *outputs) {
    if (!accept_inputs(s, inputs) || !is_recordable(s, inputs, outputs)) return;
    uint32_t *parameters = vkp_allocate(s->parameters.nbytes, 1, &s->error);
    s->queue.only_gathers = true;
    // A rehearsal finds any failure while the state is still untouched.
    bool will_succeed = parameters && gather_all(s, inputs, outputs);
    vkp_start_list(s);
    if (will_succeed && vkp_begin_state(s) && gather_all(s, inputs, outputs)) {
        write_with_parameters(s, commands, parameters);
        succeed(s);
    }
    vkp_start_list(s);
    s->queue.only_gathers = false;
    s->queue.seconds = 0;
    free(parameters);
}

vkplan_status vkplan_record(vkplan_session *s, VkCommandBuffer commands, const vkplan_source *inputs,
                            const vkplan_destination *outputs, vkplan_error *error) {
    record(s, commands, inputs, outputs);
    return vkp_report(&s->error, error);
}

vkplan_status vkplan_check_recorded(vkplan_session *s, vkplan_error *error) {
    if (vkp_is_usable(s)) vkp_check_status(s);
    return vkp_report(&s->error, error);
}
