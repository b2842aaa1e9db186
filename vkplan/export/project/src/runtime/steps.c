// The steps that the generated code calls. The host waits only for what the device must decide.
#include <inttypes.h>

#include "session.h"

#define STEP_SECONDS 1e-5

bool vkp_is_well(const vkplan_session *s) { return s->error.status == VKPLAN_OK; }

// At the rates of a slow device of this kind. Cards differ a hundredfold, mostly by their cores.
static double vkp_estimate_seconds(const vkplan_session *s, int64_t flops, int64_t nbytes) {
    VkPhysicalDeviceType kind = s->device->adapter.properties.deviceType;
    bool is_card = kind == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    double computing = (double)flops / (is_card ? 25e9 * s->device->adapter.abilities.cores : 50e9);
    double moving = (double)vkp_max(nbytes, 0) / (is_card ? 50e9 : kind == VK_PHYSICAL_DEVICE_TYPE_CPU ? 10e9 : 5e9);
    return STEP_SECONDS + (computing > moving ? computing : moving);
}

static void gather_dispatch(vkplan_session *s, uint32_t launch, int64_t first, int64_t x, int64_t y, int64_t z,
                            double seconds) {
    vkp_command command = {.verb = VKP_DISPATCH,
                           .number = launch,
                           .first = (uint32_t)first,
                           .extent = {(uint32_t)x, (uint32_t)y, (uint32_t)z}};
    vkp_gather(s, command, seconds);
}

static void dispatch_in_slices(vkplan_session *s, uint32_t launch, int64_t width, int64_t height, double seconds) {
    const vkp_abilities *device = &s->device->adapter.abilities;
    int64_t multiple = s->plan->launches[launch].slice_multiple;
    int64_t busy = width * vkp_max(height - 1, 1); // a folded grid's last row may be all but idle
    // Fewer workgroups than there are cores would end no sooner, and a slice is one row.
    int64_t share = vkp_max((int64_t)((double)busy * VKP_SUBMIT_SECONDS / seconds), device->cores);
    share = vkp_max(vkp_min(share, (int64_t)device->limits.max_workgroups) / multiple, 1) * multiple;
    for (int64_t first = 0; first < width * height && vkp_is_well(s); first += share) {
        int64_t count = vkp_min(share, width * height - first);
        vkp_barrier(s);
        gather_dispatch(s, launch, first, count, 1, 1, seconds * (double)vkp_min(count, busy) / (double)busy);
    }
}

void vkp_dispatch(vkplan_session *s, uint32_t launch, int64_t x, int64_t y, int64_t z, int64_t flops, int64_t nbytes) {
    if (!vkp_is_well(s) || x <= 0 || y <= 0 || z <= 0) return;
    int64_t longest = vkp_max(x, vkp_max(y, z)), limit = (int64_t)s->device->adapter.abilities.limits.max_workgroups;
    double seconds = vkp_estimate_seconds(s, flops, nbytes);
    if (longest > limit)
        vkp_fail(&s->error, VKPLAN_ERROR_UNSUPPORTED,
                 "these sizes need %" PRId64 " workgroups along an axis, and the device allows %" PRId64, longest,
                 limit);
    else if (seconds > VKP_SUBMIT_SECONDS && s->plan->launches[launch].slice_multiple && !s->queue.only_gathers)
        dispatch_in_slices(s, launch, x, y, seconds);
    else gather_dispatch(s, launch, 0, x, y, z, seconds);
}

void vkp_copy(vkplan_session *s, uint32_t source, uint32_t destination) {
    const vkp_span *from = &s->plan->spans[source], *to = &s->plan->spans[destination];
    if (vkp_is_well(s))
        vkp_gather_copy(s, s->blocks[from->block].handle, from->offset, s->blocks[to->block].handle, to->offset,
                        vkp_least(from->nbytes, to->nbytes));
}

void vkp_fill(vkplan_session *s, uint32_t number, uint32_t word) {
    const vkp_span *span = &s->plan->spans[number];
    if (vkp_is_well(s)) vkp_gather_fill(s, s->blocks[span->block].handle, span->offset, span->nbytes, word);
}

void vkp_wait(vkplan_session *s) { vkp_flush(s); }

void vkp_check(vkplan_session *s, int64_t condition, const char *message) {
    if (!condition) vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "%s", message);
}

static int32_t *vkp_word(const vkplan_session *s, uint32_t number) {
    const vkp_span *span = &s->plan->spans[number];
    return (void *)(s->blocks[span->block].mapped + span->offset);
}

static bool vkp_check_status(vkplan_session *s) {
    int32_t *status = s->plan->status == VKP_NONE ? NULL : vkp_word(s, s->plan->status), fault = status ? *status : 0;
    if (!fault) return true;
    *status = 0;
    if (fault < 0 || (uint32_t)fault > s->plan->faults_count)
        return vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "a shader reported fault %" PRId32, fault);
    return vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "%s", s->plan->faults[fault - 1]);
}

static bool can_read(vkplan_session *s) { return vkp_is_well(s) && vkp_flush(s) && vkp_check_status(s); }

bool vkp_flag(vkplan_session *s, uint32_t span) { return can_read(s) && *vkp_word(s, span); }

static void vkp_write_parameters(const vkplan_session *s, uint32_t *words) {
    uint32_t symbols = s->plan->symbols_count;
    for (uint32_t n = 0; n < symbols + s->plan->derived_count; n++) words[n + (n >= symbols)] = (uint32_t)s->values[n];
    words[symbols] = s->runs;
}

void vkp_bind(vkplan_session *s, uint32_t symbol, uint32_t source, const char *message) {
    if (!can_read(s)) return;
    const vkplan_range *range = &s->plan->symbols[symbol].range;
    int32_t size = *vkp_word(s, source);
    if (!vkp_allows(range, size)) {
        vkp_fail(&s->error, VKPLAN_ERROR_INPUT, "%s (it is %" PRId32 ", and the plan allows", message, size);
        vkp_explain_range(&s->error, range);
        vkp_explain(&s->error, "", ")");
        return;
    }
    s->values[symbol] = size;
    if (vkp_evaluate(s, s->values)) vkp_write_parameters(s, (void *)s->parameters.mapped);
}
