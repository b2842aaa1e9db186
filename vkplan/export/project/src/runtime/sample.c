// Running a variant's sample, to see whether the driver computes it rightly, and remembering the verdict.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

#define VERDICTS_FOLDER "verdicts"

static void *repeated(vkplan_session *s, vkp_piece piece, uint64_t nbytes) {
    uint8_t *data = vkp_allocate(nbytes, 1, &s->error);
    for (uint64_t at = 0; data && piece.nbytes && at < nbytes; at += piece.nbytes)
        memcpy(data + at, s->weights + piece.offset, (size_t)vkp_least(nbytes - at, piece.nbytes));
    return data;
}

static void run_sample(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    for (uint32_t n = 0; n < plan->symbols_count; n++)
        if (plan->symbols[n].is_input) s->given[n] = plan->sample_sizes[n];
    vkplan_source *inputs = vkp_find_next_sizes(s) ? vkp_allocate(plan->inputs_count, sizeof *inputs, &s->error) : NULL;
    if (!inputs) return;
    for (uint32_t n = 0; n < plan->inputs_count; n++) {
        inputs[n].nbytes = s->inputs[n].nbytes;
        inputs[n].data = repeated(s, plan->sample_inputs[n], inputs[n].nbytes);
    }
    if (vkp_is_well(s)) vkp_run(s, inputs, NULL);
    for (uint32_t n = 0; n < plan->inputs_count; n++) free((void *)(uintptr_t)inputs[n].data);
    free(inputs);
}

static bool is_near(const vkplan_session *s, const vkp_expected *expected) {
    const vkp_port *port = &s->plan->outputs[expected->output];
    const vkp_crossing *output = &s->outputs[expected->output];
    double squares = 0, right; // in allowances, so that they cannot overflow while they matter
    for (uint64_t n = 0; n < expected->values.nbytes / sizeof right; n++) {
        memcpy(&right, s->weights + expected->values.offset + n * sizeof right, sizeof right);
        double got = vkp_element_as_double(port, output->arrival->mapped + output->offset +
                                                     n * expected->stride * port->itemsize);
        if (got == right || (isnan(got) && isnan(right))) continue;
        if (!isfinite(got) || !isfinite(right) || expected->allowance == 0) return false;
        double error = (got - right) / expected->allowance;
        squares += error * error;
    }
    return squares <= 1;
}

static void compare_output(vkplan_session *s, const vkp_expected *expected) {
    const vkp_port *port = &s->plan->outputs[expected->output];
    vkplan_tensor tensor;
    vkp_measure(s, port, s->values, &tensor);
    bool has_shape = tensor.rank == (int)expected->rank;
    for (uint32_t n = 0; has_shape && n < expected->rank; n++)
        has_shape = tensor.shape[n] == s->values[s->plan->words[expected->shape + n]];
    if (!has_shape || !is_near(s, expected))
        vkp_fail(&s->error, VKPLAN_ERROR_DISAGREES, "the driver gets the %s of output '%s' wrong for the plan's sample",
                 has_shape ? "values" : "shape", port->name);
}

static void try_sample(vkplan_session *s) {
    run_sample(s);
    for (uint32_t n = 0; n < s->plan->sample_outputs_count && vkp_is_well(s); n++)
        compare_output(s, &s->plan->sample_outputs[n]);
    vkplan_error fault;
    if (s->error.status == VKPLAN_ERROR_INPUT && vkp_report(&s->error, &fault))
        vkp_fail(&s->error, VKPLAN_ERROR_DISAGREES, "the plan's sample faults on this driver: %s", fault.message);
    vkp_start_afresh(s);
}

// The entry is empty if the driver is right, and otherwise the message.
static bool vkp_check_driver(vkplan_session *s) {
    if (!s->plan->has_sample) return true;
    vkp_bytes file, verdict;
    bool is_known = vkp_read_cache(s, VERDICTS_FOLDER, &file, &verdict);
    if (verdict.nbytes)
        vkp_fail(&s->error, VKPLAN_ERROR_DISAGREES, "%.*s", (int)verdict.nbytes, (const char *)verdict.data);
    vkp_unmap_file(file);
    if (is_known) return vkp_is_well(s);
    try_sample(s);
    verdict = (vkp_bytes){(const uint8_t *)s->error.message, vkp_is_well(s) ? 0 : strlen(s->error.message)};
    if (vkp_is_well(s) || s->error.status == VKPLAN_ERROR_DISAGREES) vkp_write_cache(s, VERDICTS_FOLDER, verdict);
    return vkp_is_well(s);
}
