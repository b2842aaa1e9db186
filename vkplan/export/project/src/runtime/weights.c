// Opening the weights, which hold the shaders too, and making sure that they are the ones that this code was made for.
#include <inttypes.h>
#include <string.h>

#include "session.h"

#define MAGIC "vkplan weights "
#define SUMMED_BY_A_THREAD (4 << 20)
#define MOST_READERS 8 // more only contend for the memory, or for a disk

// Fletcher's two sums of the 32-bit words, without his modulus. They show any change to one or two words, at the
// speed of memory. The weighted sum counts each word as often as there are words from it to the end.
static vkp_checksum vkp_checksum_of(vkp_bytes bytes) {
    uint64_t sum = 0, weighted_sum = 0;
    uint32_t word;
    size_t at = 0;
    for (; bytes.nbytes - at >= sizeof word; at += sizeof word) {
        memcpy(&word, bytes.data + at, sizeof word);
        weighted_sum += sum += word;
    }
    while (at < bytes.nbytes) weighted_sum += sum += bytes.data[at++];
    return (vkp_checksum){sum, weighted_sum};
}

static vkp_bytes part_of(const vkp_weights *weights, size_t number) {
    uint64_t words = weights->bytes.nbytes / 4;
    size_t start = (size_t)(words * number / VKP_CHECKED_PARTS),
           end = (size_t)(words * (number + 1) / VKP_CHECKED_PARTS);
    return (vkp_bytes){weights->bytes.data + 4 * start, 4 * (end - start)};
}

static void sum_part(void *context, size_t number) {
    vkp_weights *weights = context;
    weights->parts[number] = vkp_checksum_of(part_of(weights, number));
}

static bool starts_with(vkp_bytes bytes, size_t offset, const char *text) {
    return bytes.nbytes >= offset + strlen(text) && memcmp(bytes.data + offset, text, strlen(text)) == 0;
}

static bool has_right_head(vkp_bytes bytes, vkplan_error *error) {
    if (starts_with(bytes, 0, "version https://git-lfs"))
        return vkp_fail(error, VKPLAN_ERROR_WEIGHTS,
                        "the weights are a Git LFS pointer; fetch them with `git lfs pull`");
    if (bytes.nbytes >= strlen(MAGIC) + strlen(vkp_model.identity)) {
        if (!starts_with(bytes, 0, MAGIC))
            return vkp_fail(error, VKPLAN_ERROR_WEIGHTS, "these are not weights that `vkplan export` wrote");
        if (!starts_with(bytes, strlen(MAGIC), vkp_model.identity))
            return vkp_fail(error, VKPLAN_ERROR_WEIGHTS, "the weights are from another export than this code");
    }
    return bytes.nbytes == vkp_model.weights_bytes ||
           vkp_fail(error, VKPLAN_ERROR_WEIGHTS, "the weights are cut or damaged: %" PRIu64 " bytes, and not %" PRIu64,
                    (uint64_t)bytes.nbytes, vkp_model.weights_bytes);
}

static bool vkp_open_weights(vkp_weights *weights, const vkplan_options *options, vkplan_error *error) {
    if (!options || !options->weights == !options->weights_path)
        return vkp_fail(error, VKPLAN_ERROR_ARGUMENT, "give either `weights_path` or `weights` in the options");
    const char *problem = options->weights ? NULL : vkp_map_file(options->weights_path, &weights->mapping);
    if (problem) return vkp_fail(error, VKPLAN_ERROR_WEIGHTS, "cannot read '%s': %s", options->weights_path, problem);
    weights->bytes = options->weights ? (vkp_bytes){options->weights, options->weights_bytes} : weights->mapping;
    if (!has_right_head(weights->bytes, error)) return false;
    uint64_t threads = vkp_least(1 + weights->bytes.nbytes / SUMMED_BY_A_THREAD, MOST_READERS);
    weights->team =
        vkp_start_team(sum_part, weights, VKP_CHECKED_PARTS, (uint32_t)vkp_least(threads, vkp_processors()));
    return true;
}

static bool vkp_weights_are_whole(vkp_weights *weights, vkplan_error *error) {
    vkp_join_team(weights->team);
    vkp_checksum whole = {0, 0}, right = vkp_model.weights_checksum;
    for (size_t n = 0; n < VKP_CHECKED_PARTS; n++) {
        whole.weighted_sum += weights->parts[n].weighted_sum + whole.sum * (part_of(weights, n).nbytes / 4);
        whole.sum += weights->parts[n].sum;
    }
    return (whole.sum == right.sum && whole.weighted_sum == right.weighted_sum) ||
           vkp_fail(error, VKPLAN_ERROR_WEIGHTS, "the weights are damaged: they fail their checksum; copy them again");
}
