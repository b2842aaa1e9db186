// Answers questions about the C runtime's own functions, a line for each line of stdin.
#include "runtime.c"

static void say_features(const vkp_abilities *abilities) {
    for (uint32_t n = 0; n < VKP_FEATURE_COUNT; n++)
        if ((abilities->features & ~(uint32_t)VKP_PIPELINE_FEATURES) >> n & 1) printf("%s ", FEATURE_NAMES[n]);
    printf("\n");
}

static void say_device(void) {
    vkp_device device = {.handle = NULL};
    model_error error = {MODEL_OK, ""};
    if (!vkp_choose_adapter(&device.adapter, NULL, &device.queue_family, &error)) abort();
    vkp_find_abilities(&device.adapter, device.adapter.offered);
    const vkp_abilities *found = &device.adapter.abilities;
    say_features(found);
    for (uint32_t n = 0; n < found->fragment_count; n++)
        printf("%u,%u,%u,%d ", found->fragments[n].m, found->fragments[n].n, found->fragments[n].k,
               found->fragments[n].is_bytes);
    printf("\n%u %u %u\n", found->subgroup_sizes, found->max_pinned_subgroups, found->cores);
    uint64_t limits[sizeof found->limits / sizeof(uint64_t)];
    memcpy(limits, &found->limits, sizeof limits);
    for (size_t n = 0; n < VKP_COUNT_OF(limits); n++) printf("%" PRIu64 " ", limits[n]);
    printf("\n");
    vkp_close_device(&device);
}

// Given a vendor, a narrowest subgroup, mixed dot products, a matrix's side, a driver and features.
static void say_family(char *line) {
    vkp_abilities device = {.limits.max_storage_buffers = 100, .fragment_count = 1};
    unsigned narrowest, mixed, side;
    int end;
    if (sscanf(line, "%u %u %u %u %99s%n", &device.vendor_id, &narrowest, &mixed, &side, device.driver, &end) != 5)
        abort();
    device.fragments[0] = (vkp_fragment){side, side, side, false};
    for (char *name = strtok(line + end, " \n"); name; name = strtok(NULL, " \n"))
        device.features |= feature_named(name);
    vkp_add_family_facts(&device);
    printf("%d %d %d ", vkp_has_sound_matrices(device.vendor_id, narrowest, mixed),
           vkp_keeps_its_subgroup_size(device.vendor_id), (int)device.limits.max_storage_buffers);
    say_features(&device);
}

// Given a single's bits: those of its half, and of that as a single again.
static void say_half(char *line) {
    uint16_t half = vkp_to_half(single_of((uint32_t)strtoul(line, NULL, 10)));
    uint32_t bits;
    memcpy(&bits, &(float){vkp_from_half(half)}, sizeof bits);
    printf("%u %u\n", half, bits);
}

// Given the symbols: the axes of the first output, or nothing at an overflow.
static void say_formulas(char *line) {
    const vkp_variant *plan = vkp_model.variants[0];
    int64_t *values = calloc(plan->slot_count, sizeof *values);
    for (uint32_t n = 0; n < plan->symbols_count; n++) values[n] = strtoll(line, &line, 10);
    bool fits = plan->evaluate(values);
    for (uint32_t n = 0; fits && n < plan->outputs->axis_count; n++)
        printf("%" PRId64 " ", values[plan->words[plan->outputs->axes + n]]);
    printf("\n");
    free(values);
}

int main(int argc, char **argv) {
    const char *question = argv[argc - 1];
    if (strcmp(question, "device") == 0) say_device();
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        if (strcmp(question, "family") == 0) say_family(line);
        if (strcmp(question, "half") == 0) say_half(line);
        if (strcmp(question, "formulas") == 0) say_formulas(line);
    }
    return 0;
}
