// What a session keeps between runs. A run takes effect only once it has succeeded.
//
// A cache that is appended in place needs nothing but its new length. Any other present is copied over its past as the
// next run starts. Where a run writes within a buffer of one size, a failure is taken back from a baseline, which is
// zeros until a run goes back to an earlier row.
#include <inttypes.h>
#include <string.h>

#include "session.h"

#define LEAST_COPIED_BYTES (64 << 10)

#define EACH_PAST(n) for (uint32_t n = 0; n < s->plan->states_count; n++)

static const vkp_span *span_of(const vkplan_session *s, const vkp_port *port) { return &s->plan->spans[port->span]; }

static VkBuffer buffer_of(const vkplan_session *s, const vkp_port *port) {
    return s->blocks[span_of(s, port)->block].handle;
}

static uint64_t vkp_stored_itemsize(const vkp_state *state) { return state->as_halves ? 2 : state->past.itemsize; }

void vkplan_reset(vkplan_session *s) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++)
        s->held[n] = s->plan->symbols[n].at_reset < 0 ? VKP_UNSET : s->plan->symbols[n].at_reset;
    EACH_PAST(n) {
        s->kept[n].owed_bytes = 0;
        s->kept[n].written_rows = 0;
    }
    s->owes_zeros = s->baseline_is_zeros = true;
    s->next_is_found = false;
}

static void vkp_measure_past(const vkplan_session *s, const vkp_state *state, vkplan_tensor *tensor) {
    tensor->rank = (int)state->past.axis_count;
    for (int n = 0; n < tensor->rank; n++) {
        vkp_slot axis = s->plan->words[state->past.axes + (uint32_t)n];
        if (axis >= s->plan->symbols_count) tensor->shape[n] = s->values[axis]; // a number
        else tensor->shape[n] = s->held[axis] == VKP_UNSET ? s->plan->symbols[axis].range.low : s->held[axis];
    }
    vkp_count_bytes(tensor, state->past.itemsize);
}

static void vkp_settle_state(vkplan_session *s) {
    EACH_PAST(n) {
        const vkp_state *state = &s->plan->states[n];
        const vkp_span *past = span_of(s, &state->past), *present = span_of(s, &state->present);
        VkBuffer buffer = buffer_of(s, &state->past);
        if (s->owes_zeros && !state->is_appended) vkp_gather_fill(s, buffer, past->offset, past->nbytes, 0);
        vkp_gather_copy(s, buffer_of(s, &state->present), present->offset, buffer, past->offset, s->kept[n].owed_bytes);
        s->kept[n].owed_bytes = 0;
    }
    s->owes_zeros = false;
    vkp_barrier(s);
}

static bool vkp_make_baseline(vkplan_session *s) {
    EACH_PAST(n) {
        const vkp_state *state = &s->plan->states[n];
        vkp_buffer *baseline = &s->kept[n].baseline;
        if (state->overwritten_axis != VKP_NONE && !baseline->handle &&
            !vkp_make_buffer(s, baseline, span_of(s, &state->past)->nbytes, VKP_ON_DEVICE, VKP_ON_DEVICE))
            return false;
    }
    return true;
}

static void vkp_save_baseline(vkplan_session *s) {
    EACH_PAST(n) {
        const vkp_port *past = &s->plan->states[n].past;
        const vkp_buffer *baseline = &s->kept[n].baseline;
        vkp_gather_copy(s, buffer_of(s, past), span_of(s, past)->offset, baseline->handle, 0, baseline->nbytes);
        s->kept[n].written_rows = 0;
    }
    s->baseline_is_zeros = false;
    vkp_barrier(s);
}

static bool vkp_begin_state(vkplan_session *s) {
    bool goes_back = false;
    EACH_PAST(n) {
        const vkp_state *state = &s->plan->states[n];
        goes_back |=
            state->overwritten_axis != VKP_NONE && s->values[state->first_overwritten] < s->kept[n].written_rows;
    }
    if (goes_back && !vkp_make_baseline(s)) return false;
    vkp_settle_state(s);
    if (goes_back) vkp_save_baseline(s);
    return true;
}

static void restore_rows(vkplan_session *s, const vkp_state *state, const vkp_kept *kept) {
    uint64_t runs = 1, rows = s->plan->words[state->room + state->overwritten_axis];
    uint64_t row_bytes = vkp_stored_itemsize(state),
             first = (uint64_t)vkp_max(vkp_min(kept->written_rows, (int64_t)rows), 0);
    for (uint32_t axis = 0; axis < state->past.axis_count; axis++) {
        if (axis < state->overwritten_axis) runs *= s->plan->words[state->room + axis];
        if (axis > state->overwritten_axis) row_bytes *= s->plan->words[state->room + axis];
    }
    for (uint64_t run = 0; run < runs; run++) {
        uint64_t start = (run * rows + first) * row_bytes;
        vkp_gather_copy(s, kept->baseline.handle, start, buffer_of(s, &state->past),
                        span_of(s, &state->past)->offset + start, (rows - first) * row_bytes);
    }
}

static void vkp_undo_state(vkplan_session *s) {
    if (!s->is_lost && !vkp_make_baseline(s)) vkp_lose(s);
    if (s->is_lost) return;
    EACH_PAST(n) {
        const vkp_buffer *baseline = &s->kept[n].baseline;
        if (!baseline->handle) continue;
        if (s->baseline_is_zeros) vkp_gather_fill(s, baseline->handle, 0, baseline->nbytes, 0);
        vkp_barrier(s);
        restore_rows(s, &s->plan->states[n], &s->kept[n]);
    }
    vkp_flush(s);
}

static bool vkp_past_fits(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor, int64_t *held) {
    bool fits = tensor->rank == (int)state->past.axis_count;
    for (int n = 0; fits && n < tensor->rank; n++) {
        vkp_slot axis = s->plan->words[state->past.axes + (uint32_t)n];
        bool is_symbol = axis < s->plan->symbols_count;
        if (is_symbol && held[axis] == VKP_UNSET) held[axis] = tensor->shape[n];
        fits = tensor->shape[n] == (is_symbol ? held[axis] : s->values[axis]);
    }
    if (fits) return true;
    vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "beside the others, state '%s' cannot have the shape", state->past.name);
    if (tensor->rank <= VKPLAN_MAX_RANK) vkp_explain_shape(&s->error, tensor);
    return false;
}

static bool vkp_presents_fit(vkplan_session *s, int64_t *held) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++) held[n] = VKP_UNSET;
    EACH_PAST(n) {
        const vkp_state *state = &s->plan->states[n];
        vkplan_tensor tensor;
        vkp_measure(s, &state->present, s->values, &tensor);
        if (state->is_optional && !tensor.nbytes) vkp_measure(s, &state->past, s->values, &tensor);
        if (!vkp_past_fits(s, state, &tensor, held)) return false;
    }
    return true;
}

// Rounded up, so that a state that grows seldom needs other commands.
static uint64_t bytes_to_copy(const vkplan_session *s, const vkp_state *state) {
    vkplan_tensor present;
    vkp_measure(s, &state->present, s->values, &present);
    uint64_t nbytes = LEAST_COPIED_BYTES, most = span_of(s, &state->past)->nbytes;
    while (nbytes < present.nbytes && nbytes < most) nbytes *= 2;
    return present.nbytes ? vkp_least(nbytes, most) : 0;
}

static void vkp_keep_state(vkplan_session *s, const int64_t *held) {
    EACH_PAST(n) {
        const vkp_state *state = &s->plan->states[n];
        if (state->room == VKP_NONE) s->kept[n].owed_bytes = bytes_to_copy(s, state);
        if (state->overwritten_axis != VKP_NONE) s->kept[n].written_rows = s->values[state->end_overwritten];
    }
    size_t nbytes = s->plan->symbols_count * sizeof *held;
    s->next_is_found &= memcmp(s->held, held, nbytes) == 0;
    memcpy(s->held, held, nbytes);
}
