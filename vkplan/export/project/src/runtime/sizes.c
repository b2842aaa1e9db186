// Finding the sizes of a run, and the shapes of its tensors.
#include <inttypes.h>
#include <string.h>

#include "session.h"

static bool vkp_allows(const vkplan_range *range, int64_t size) {
    return range->low <= size && size <= range->high && size % range->multiple == 0;
}

static void vkp_explain_range(vkplan_error *error, const vkplan_range *range) {
    vkp_explain(error, " ", "from %" PRId64 " to %" PRId64, range->low, range->high);
    if (range->multiple > 1) vkp_explain(error, " ", "and a multiple of %" PRId64, range->multiple);
}

static void vkp_explain_shape(vkplan_error *error, const vkplan_tensor *tensor) {
    vkp_explain(error, " ", "[");
    for (int n = 0; n < tensor->rank; n++) vkp_explain(error, n ? ", " : "", "%" PRId64, tensor->shape[n]);
    vkp_explain(error, "", "]");
}

bool vkplan_get_range(const vkplan_session *s, uint32_t index, vkplan_range *range) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++) {
        if (!s->plan->symbols[n].is_input || index-- > 0) continue;
        *range = s->plan->symbols[n].range;
        return true;
    }
    return false;
}

static bool set_size(vkplan_session *s, const char *name, int64_t size) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++) {
        const vkp_symbol *symbol = &s->plan->symbols[n];
        bool is_settable = symbol->is_input || symbol->at_reset >= 0; // a run then checks it against the state
        if (!is_settable || strcmp(symbol->range.name, name) != 0) continue;
        if (!vkp_allows(&symbol->range, size)) {
            vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "%s is %" PRId64 ", but the plan takes it", name, size);
            vkp_explain_range(&s->error, &symbol->range);
            return false;
        }
        s->next_is_found &= s->given[n] == size;
        s->given[n] = size;
        return true;
    }
    vkplan_range range;
    vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "the plan has no range named '%s'; it has", name);
    if (!vkplan_get_range(s, 0, &range)) vkp_explain(&s->error, " ", "none");
    for (uint32_t n = 0; vkplan_get_range(s, n, &range); n++)
        vkp_explain(&s->error, n ? ", " : " ", "'%s'", range.name);
    return false;
}

vkplan_status vkplan_set_size(vkplan_session *s, const char *name, int64_t size, vkplan_error *error) {
    set_size(s, name, size);
    return vkp_report(&s->error, error);
}

static bool vkp_evaluate(vkplan_session *s, int64_t *values) {
    return s->plan->evaluate(values) ||
           vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "these sizes lead to one that does not fit in 64 bits");
}

static bool find_size(vkplan_session *s, uint32_t number) {
    const vkp_symbol *symbol = &s->plan->symbols[number];
    const vkplan_range *range = &symbol->range;
    int64_t given = s->given[number], held = s->held[number];
    s->next[number] = held != VKP_UNSET ? held : given != VKP_UNSET ? given : range->low;
    if (held == VKP_UNSET) {
        if (given != VKP_UNSET || !symbol->is_input || range->low == range->high) return true;
        vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "no size is set for '%s', which the plan takes", range->name);
    } else if (!vkp_allows(range, held)) {
        vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "%s: %s is %" PRId64 ", and the plan takes it",
                 held > range->high ? "the cache is full" : "the state does not fit", range->name, held);
    } else {
        return given == VKP_UNSET || given == held ||
               vkp_fail(&s->error, VKPLAN_ERROR_INPUT,
                        "%s is set to %" PRId64 ", but is %" PRId64 " in the state until a reset", range->name, given,
                        held);
    }
    vkp_explain_range(&s->error, range);
    return false;
}

static bool vkp_find_next_sizes(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    if (s->next_is_found) return true;
    for (uint32_t n = 0; n < plan->symbols_count; n++)
        if (!find_size(s, n)) return false;
    if (!vkp_evaluate(s, s->next)) return false;
    for (uint32_t n = 0; n < plan->inputs_count; n++)
        if (!vkp_bytes_at(s, &plan->inputs[n], s->next, &s->inputs[n].nbytes)) return false;
    for (uint32_t n = 0; n < plan->conditions_count; n++)
        vkp_check(s, s->next[plan->conditions[n].holds], plan->conditions[n].otherwise);
    return s->next_is_found = vkp_is_well(s);
}

static void vkp_count_bytes(vkplan_tensor *tensor, uint32_t itemsize) {
    bool fits = true, is_empty = tensor->rank < 0;
    int64_t nbytes = itemsize;
    for (int n = 0; n < tensor->rank; n++) {
        fits &= tensor->shape[n] >= 0;
        is_empty |= tensor->shape[n] == 0;
        nbytes = vkp_mul(nbytes, vkp_max(tensor->shape[n], 1), &fits);
    }
    tensor->nbytes = !fits ? UINT64_MAX : is_empty ? 0 : (uint64_t)nbytes;
}

static void vkp_measure(const vkplan_session *s, const vkp_port *port, const int64_t *values, vkplan_tensor *tensor) {
    tensor->rank = (int)vkp_max(vkp_min(values[port->rank], port->axis_count), -1);
    for (int n = 0; n < tensor->rank; n++)
        tensor->shape[n] = values[s->plan->words[port->axes + port->axis_count - (uint32_t)(tensor->rank - n)]];
    vkp_count_bytes(tensor, port->itemsize);
}

static bool vkp_bytes_at(vkplan_session *s, const vkp_port *port, const int64_t *values, uint64_t *nbytes) {
    vkplan_tensor tensor;
    vkp_measure(s, port, values, &tensor);
    *nbytes = tensor.nbytes;
    if (tensor.nbytes <= s->plan->spans[port->span].nbytes) return true;
    vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "at these sizes the plan cannot hold '%s', whose shape is", port->name);
    vkp_explain_shape(&s->error, &tensor);
    return false;
}

uint32_t vkplan_count(vkplan_kind kind) {
    const vkp_variant *plan = vkp_model.variants[0];
    return kind == VKPLAN_INPUT ? plan->inputs_count : kind == VKPLAN_STATE ? plan->states_count : plan->outputs_count;
}

static bool describe(vkplan_session *s, vkplan_kind kind, uint32_t index, vkplan_tensor *tensor) {
    const vkp_variant *plan = s->plan;
    if (index >= vkplan_count(kind))
        return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "there are only %" PRIu32 " tensors of that kind",
                        vkplan_count(kind));
    const vkp_port *port = kind == VKPLAN_INPUT   ? &plan->inputs[index]
                           : kind == VKPLAN_STATE ? &plan->states[index].past
                                                  : &plan->outputs[index];
    *tensor =
        (vkplan_tensor){.name = port->name, .type = port->type, .form = port->form, .rank = (int)port->axis_count};
    if (kind == VKPLAN_STATE) {
        vkp_measure_past(s, &plan->states[index], tensor);
    } else if (kind == VKPLAN_RESULT) {
        const vkp_crossing *output = &s->outputs[index];
        if (!s->has_results)
            return vkp_fail(&s->error, VKPLAN_ERROR_ARGUMENT, "the last run failed, or there was none");
        vkp_measure(s, port, s->values, tensor);
        tensor->data = output->arrival ? output->arrival->mapped + output->offset : NULL;
    } else if (port->data_decide_shape) {
        for (int n = 0; n < tensor->rank; n++) tensor->shape[n] = -1;
        tensor->nbytes = plan->spans[port->span].nbytes;
    } else {
        if (!vkp_find_next_sizes(s) || !vkp_bytes_at(s, port, s->next, &tensor->nbytes)) return false;
        vkp_measure(s, port, s->next, tensor);
    }
    return true;
}

vkplan_status vkplan_describe(vkplan_session *s, vkplan_kind kind, uint32_t index, vkplan_tensor *tensor,
                              vkplan_error *error) {
    describe(s, kind, index, tensor);
    return vkp_report(&s->error, error);
}
