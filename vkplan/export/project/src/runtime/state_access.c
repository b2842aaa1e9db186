// Giving the state to the application, and taking it back, in the model's own types and shapes.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

static const vkp_buffer *block_of(const vkplan_session *s, const vkp_state *state) {
    return &s->blocks[s->plan->spans[state->past.span].block];
}

static uint64_t room_along(const vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor, int axis) {
    return state->room == VKP_NONE ? (uint64_t)tensor->shape[axis] : s->plan->words[state->room + (uint32_t)axis];
}

// The byte at which an element lies, counting elements as the dense tensor does.
static uint64_t stored_at(const vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor,
                          uint64_t element) {
    uint64_t at = 0, stride = vkp_stored_itemsize(state);
    for (int axis = tensor->rank; axis--; stride *= room_along(s, state, tensor, axis)) {
        at += element % (uint64_t)tensor->shape[axis] * stride;
        element /= (uint64_t)tensor->shape[axis];
    }
    return at;
}

typedef struct stored_rows {
    uint64_t count, length, stored_bytes;
} stored_rows;

// Of a tensor that has elements.
static stored_rows rows_of(const vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor) {
    uint64_t elements = tensor->nbytes / state->past.itemsize;
    uint64_t length = tensor->rank ? (uint64_t)tensor->shape[tensor->rank - 1] : 1;
    return (stored_rows){elements / length, length,
                         stored_at(s, state, tensor, elements - 1) + vkp_stored_itemsize(state)};
}

static void widen(uint8_t *singles, const uint8_t *halves, uint64_t count) {
    for (uint16_t half; count--; singles += sizeof(float), halves += sizeof half) {
        memcpy(&half, halves, sizeof half);
        memcpy(singles, &(float){vkp_from_half(half)}, sizeof(float));
    }
}

static void narrow(uint8_t *halves, const uint8_t *singles, uint64_t count) {
    for (float single; count--; singles += sizeof single, halves += sizeof(uint16_t)) {
        memcpy(&single, singles, sizeof single);
        memcpy(halves, &(uint16_t){vkp_to_half(single)}, sizeof(uint16_t));
    }
}

static bool has_its_bytes(vkplan_session *s, const vkp_state *state, uint64_t given, uint64_t nbytes) {
    return given == nbytes ||
           vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "state '%s' has %" PRIu64 " bytes, not %" PRIu64,
                    state->past.name, nbytes, given);
}

static void get_state(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor, uint8_t *data) {
    stored_rows all = rows_of(s, state, tensor);
    uint64_t row_bytes = all.length * state->past.itemsize, offset = s->plan->spans[state->past.span].offset;
    uint8_t *stored = vkp_allocate(all.stored_bytes, 1, &s->error);
    vkp_settle_state(s);
    if (stored) vkp_download(s, block_of(s, state), offset, stored, all.stored_bytes);
    bool has_arrived = vkp_end_transfers(s);
    for (uint64_t n = 0; has_arrived && n < all.count; n++, data += row_bytes) {
        const uint8_t *row = stored + stored_at(s, state, tensor, n * all.length);
        if (state->as_halves) widen(data, row, all.length);
        else memcpy(data, row, (size_t)row_bytes);
    }
    free(stored);
}

vkplan_status vkplan_get_state(vkplan_session *s, uint32_t index, void *data, uint64_t nbytes, vkplan_error *error) {
    vkplan_tensor tensor;
    vkplan_status status = vkplan_describe(s, VKPLAN_STATE, index, &tensor, error);
    if (status != VKPLAN_OK) return status;
    const vkp_state *state = &s->plan->states[index];
    if (vkp_is_usable(s) && has_its_bytes(s, state, nbytes, tensor.nbytes) && nbytes)
        get_state(s, state, &tensor, data);
    return vkp_report(&s->error, error);
}

// The last run that a cache has room for leaves it beyond its range, so there the room is the limit.
static bool is_allowed(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor) {
    bool is_held = state->room != VKP_NONE || tensor->nbytes <= s->plan->spans[state->past.span].nbytes;
    for (int n = 0; n < tensor->rank; n++) {
        vkp_slot axis = s->plan->words[state->past.axes + (uint32_t)n];
        if (axis >= s->plan->symbols_count) continue;
        const vkplan_range *range = &s->plan->symbols[axis].range;
        int64_t size = tensor->shape[n];
        bool grows = axis != s->plan->words[state->present.axes + (uint32_t)n];
        is_held &= (vkp_allows(range, size) || (grows && (size == 0 || size > range->high))) &&
                   (uint64_t)size <= room_along(s, state, tensor, n);
    }
    if (is_held) return true;
    vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "state '%s' is beyond its range with the shape", state->past.name);
    vkp_explain_shape(&s->error, tensor);
    return false;
}

static bool fits_halves(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor) {
    float single;
    for (uint64_t at = 0; state->as_halves && at < tensor->nbytes; at += sizeof single) {
        memcpy(&single, (const uint8_t *)tensor->data + at, sizeof single);
        if (isfinite(single) && !isfinite(vkp_from_half(vkp_to_half(single))))
            return vkp_fail(&s->error, VKPLAN_ERROR_INPUT,
                            "state '%s' is kept as float16, which cannot hold its value %g", state->past.name, single);
    }
    return true;
}

static bool accept_tensors(vkplan_session *s, const vkplan_tensor *tensors) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++) s->scratch[n] = VKP_UNSET;
    for (uint32_t n = 0; n < s->plan->states_count; n++) {
        const vkp_state *state = &s->plan->states[n];
        vkplan_tensor measured = tensors[n];
        if (!vkp_past_fits(s, state, &measured, s->scratch)) return false;
        vkp_count_bytes(&measured, state->past.itemsize);
        if (!is_allowed(s, state, &measured) || !has_its_bytes(s, state, tensors[n].nbytes, measured.nbytes))
            return false;
        if (measured.nbytes && !measured.data)
            return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "state '%s' has no data", state->past.name);
        if (!fits_halves(s, state, &measured)) return false;
    }
    return true;
}

static void upload_rows(vkplan_session *s, const vkp_state *state, const vkplan_tensor *tensor) {
    stored_rows all = rows_of(s, state, tensor);
    uint64_t row_bytes = all.length * state->past.itemsize;
    uint8_t *stored = vkp_allocate(all.stored_bytes, 1, &s->error);
    if (!stored) return;
    const uint8_t *data = tensor->data;
    for (uint64_t n = 0; n < all.count; n++, data += row_bytes) {
        uint8_t *row = stored + stored_at(s, state, tensor, n * all.length);
        if (state->as_halves) narrow(row, data, all.length);
        else memcpy(row, data, (size_t)row_bytes);
    }
    vkp_upload(s, block_of(s, state), s->plan->spans[state->past.span].offset, stored, all.stored_bytes);
    free(stored);
}

static void set_state(vkplan_session *s, const vkplan_tensor *tensors) {
    if (!vkp_is_usable(s) || !accept_tensors(s, tensors) || !vkp_make_baseline(s)) return;
    vkplan_reset(s);
    vkp_settle_state(s);
    for (uint32_t n = 0; n < s->plan->states_count; n++)
        if (tensors[n].nbytes) upload_rows(s, &s->plan->states[n], &tensors[n]);
    vkp_barrier(s);
    vkp_save_baseline(s);
    memcpy(s->held, s->scratch, s->plan->symbols_count * sizeof *s->held);
    if (!vkp_end_transfers(s)) vkp_lose(s); // the old state is gone
}

vkplan_status vkplan_set_state(vkplan_session *s, const vkplan_tensor *state, vkplan_error *error) {
    set_state(s, state);
    return vkp_report(&s->error, error);
}
