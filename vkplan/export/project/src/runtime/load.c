// Loading the first variant that suits the device and gets its sample right.
#include <stdlib.h>
#include <string.h>

#include "session.h"

static void vkp_start_afresh(vkplan_session *s) {
    for (uint32_t n = 0; n < s->plan->symbols_count; n++) s->given[n] = VKP_UNSET;
    s->runs = 0;
    s->has_results = false;
    vkplan_reset(s);
}

static bool make_host_side(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    s->given =
        vkp_allocate(3 * (uint64_t)plan->symbols_count + 2 * (uint64_t)plan->slot_count, sizeof *s->given, &s->error);
    s->inputs = vkp_allocate((uint64_t)plan->inputs_count + plan->outputs_count, sizeof *s->inputs, &s->error);
    s->kept = vkp_allocate(plan->states_count, sizeof *s->kept, &s->error);
    if (!vkp_is_well(s)) return false;
    s->held = s->given + plan->symbols_count;
    s->scratch = s->held + plan->symbols_count;
    s->next = s->scratch + plan->symbols_count;
    s->values = s->next + plan->slot_count;
    s->outputs = s->inputs + plan->inputs_count;
    for (uint32_t n = 0; n < plan->symbols_count; n++) s->values[n] = plan->symbols[n].range.low;
    plan->evaluate(s->values); // for the slots that hold plain numbers
    vkp_start_afresh(s);
    return true;
}

// Leaves the device open.
static void unload(vkplan_session *s) {
    const vkp_variant *plan = s->plan;
    vkp_close_queue(s);
    for (uint32_t n = 0; s->inputs && n < plan->inputs_count + plan->outputs_count; n++)
        vkp_free_buffer(s, &s->inputs[n].staging);
    for (uint32_t n = 0; s->kept && n < plan->states_count; n++) vkp_free_buffer(s, &s->kept[n].baseline);
    vkp_free_resources(s);
    vkp_free_pipelines(s);
    free(s->given);
    free(s->inputs);
    free(s->kept);
}

static bool load_variant(vkplan_session *s, const vkp_variant *variant, const vkplan_options *options,
                         const vkp_weights *weights) {
    *s = (vkplan_session){
        .device = s->device,
        .vk = &s->device->adapter.vk,
        .plan = variant,
        .weights = weights->bytes.data,
        .cache_folder = options->cache_folder,
    };
    if (make_host_side(s) && vkp_open_queue(s) && vkp_build_pipelines(s) && vkp_make_resources(s) && vkp_set_up(s) &&
        vkp_check_driver(s))
        return true;
    unload(s);
    return false;
}

static bool is_wanted(const vkp_variant *variant, const vkplan_options *options) {
    return !options->variant || strcmp(options->variant, variant->name) == 0;
}

static bool has_wanted_variant(const vkplan_options *options, vkplan_error *error) {
    for (uint32_t n = 0; n < vkp_model.variants_count; n++)
        if (is_wanted(vkp_model.variants[n], options)) return true;
    vkp_fail(error, VKPLAN_ERROR_ARGUMENT, "the plan has no variant '%s'; it has", options->variant);
    for (uint32_t n = 0; n < vkp_model.variants_count; n++)
        vkp_explain(error, n ? ", " : " ", "%s", vkp_model.variants[n]->name);
    return false;
}

static void warn_of_slowness(vkplan_session *s) {
    const VkPhysicalDeviceProperties *device = &s->device->adapter.properties;
    if (device->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU)
        vkp_explain(&s->warning, "; ", "%s is a software Vulkan driver, far slower than a GPU", device->deviceName);
    if (s->displaced_bytes && !vkp_is_unified(s->device))
        vkp_explain(&s->warning, "; ", "%s has no room for %.1f MiB, so it uses host memory, which can be far slower",
                    device->deviceName, (double)s->displaced_bytes / (1 << 20));
}

// A variant that merely does not suit the device is no news. One that was tried and failed is.
static bool load_first(vkplan_session *s, const vkplan_options *options, const vkp_weights *weights,
                       vkplan_error *error) {
    vkplan_error reasons = {VKPLAN_ERROR_UNSUPPORTED, ""}, news = {VKPLAN_OK, ""};
    for (uint32_t n = 0; n < vkp_model.variants_count; n++) {
        const vkp_variant *variant = vkp_model.variants[n];
        if (!is_wanted(variant, options)) continue;
        if (s->is_lost && !s->device->is_lent) {
            vkp_close_device(s->device);
            if (!vkp_open_device(s->device, options, error)) return false;
            s->is_lost = false;
        }
        vkplan_error misfit = {VKPLAN_OK, ""};
        if (!vkp_suits(variant, &s->device->adapter, options->variant != NULL, &misfit)) {
            vkp_explain(&reasons, "; ", "%s: %s", variant->name, misfit.message);
        } else if (load_variant(s, variant, options, weights)) {
            s->warning = news;
            warn_of_slowness(s);
            return true;
        } else {
            vkp_explain(&reasons, "; ", "%s: %s", variant->name, s->error.message);
            vkp_explain(&news, "; ", "variant %s was passed over: %s", variant->name, s->error.message);
            reasons.status = s->error.status;
        }
    }
    return vkp_fail(error, reasons.status, "no variant of the plan works on %s. %s",
                    s->device->adapter.properties.deviceName, reasons.message);
}

// The session comes first, so that freeing it frees both.
typedef struct session_and_device {
    vkplan_session session;
    vkp_device device;
} session_and_device;

static vkplan_session *load(const vkplan_options *options, vkp_weights *weights, vkplan_error *error) {
    if (!vkp_open_weights(weights, options, error)) return NULL;
    session_and_device *both = has_wanted_variant(options, error) ? vkp_allocate(1, sizeof *both, error) : NULL;
    bool is_open = both && vkp_open_device(both->session.device = &both->device, options, error);
    if (vkp_weights_are_whole(weights, error) && is_open && load_first(&both->session, options, weights, error))
        return &both->session;
    if (both) vkp_close_device(&both->device);
    free(both);
    return NULL;
}

vkplan_status vkplan_load(const vkplan_options *options, vkplan_session **session, vkplan_error *error) {
    vkplan_error failure = {VKPLAN_OK, ""};
    vkp_weights weights = {.team = NULL};
    *session = load(options, &weights, &failure);
    vkp_unmap_file(weights.mapping);
    return vkp_report(&failure, error);
}

void vkplan_close(vkplan_session *s) {
    if (!s) return;
    unload(s);
    vkp_close_device(s->device);
    free(s);
}

vkplan_info vkplan_about(const vkplan_session *s) {
    return (vkplan_info){
        .variant = s->plan->name,
        .device = s->device->adapter.properties.deviceName,
        .warning = s->warning.message[0] ? s->warning.message : NULL,
        .can_record = !s->plan->reads_back,
    };
}
