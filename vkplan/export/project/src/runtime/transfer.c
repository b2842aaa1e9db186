// Moving data of any size between the host and the device, through one small staging buffer.
#include <string.h>

#include "session.h"

#define STAGING_BYTES (16 << 20) // holds a row of the widest image
#define LEAST_STAGING_BYTES (64 << 10)
#define STAGING_ALIGNMENT 256
#define COPY_THREADS 4               // one core cannot fill the bus
#define COPIED_BY_A_THREAD (1 << 20) // less is copied before it starts

typedef struct host_copy {
    uint8_t *destination;
    const uint8_t *source;
    size_t nbytes;
} host_copy;

static void copy_part(void *context, size_t number) {
    const host_copy *copy = context;
    size_t start = number * COPIED_BY_A_THREAD, rest = copy->nbytes - start;
    memcpy(copy->destination + start, copy->source + start, (size_t)vkp_least(rest, COPIED_BY_A_THREAD));
}

static void vkp_copy_on_host(void *destination, const void *source, uint64_t nbytes) {
    host_copy copy = {destination, source, (size_t)nbytes};
    size_t parts = (copy.nbytes + COPIED_BY_A_THREAD - 1) / COPIED_BY_A_THREAD;
    vkp_join_team(vkp_start_team(copy_part, &copy, parts, parts > 2 ? COPY_THREADS : 1));
}

// Where so many bytes start in the staging buffer. Pinning memory is slow, so it grows only as the data show a need.
static bool take_staging(vkplan_session *s, uint64_t nbytes, uint64_t *start) {
    if (!vkp_is_well(s)) return false;
    if (s->staged_bytes + nbytes > s->staging.nbytes) {
        uint64_t needed = vkp_most(nbytes, s->staging.nbytes);
        uint64_t wanted = vkp_least(STAGING_BYTES, vkp_most(8 * needed, LEAST_STAGING_BYTES));
        if (!vkp_flush(s)) return false;
        s->staged_bytes = 0;
        if (s->staging.nbytes < wanted) vkp_free_buffer(s, &s->staging);
        if (!s->staging.handle && !vkp_make_buffer(s, &s->staging, wanted, VKP_ON_HOST, VKP_ON_HOST)) return false;
    }
    *start = s->staged_bytes;
    s->staged_bytes += vkp_round_up(nbytes, STAGING_ALIGNMENT);
    return true;
}

static bool stage(vkplan_session *s, const uint8_t *data, uint64_t nbytes, uint64_t *start) {
    if (!take_staging(s, nbytes, start)) return false;
    vkp_copy_on_host(s->staging.mapped + *start, data, nbytes);
    return vkp_publish(s, &s->staging, *start, nbytes);
}

static void vkp_upload(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, const uint8_t *data,
                       uint64_t nbytes) {
    if (buffer->mapped) {
        vkp_copy_on_host(buffer->mapped + offset, data, nbytes);
        vkp_publish(s, buffer, offset, nbytes);
        return;
    }
    for (uint64_t done = 0, part, start; (part = vkp_least(nbytes - done, STAGING_BYTES)) > 0; done += part) {
        if (!stage(s, data + done, part, &start)) return;
        vkp_gather_copy(s, s->staging.handle, start, buffer->handle, offset + done, part);
    }
}

static void vkp_upload_image(vkplan_session *s, uint32_t number) {
    const vkp_image *image = &s->plan->images[number];
    uint64_t row_bytes = image->data.nbytes / image->height, start;
    vkp_gather(s, (vkp_command){.verb = VKP_PREPARE_IMAGE, .number = number}, 0);
    for (uint32_t top = 0, rows; row_bytes && top < image->height; top += rows) {
        rows = (uint32_t)vkp_least(image->height - top, STAGING_BYTES / row_bytes);
        if (!stage(s, s->weights + image->data.offset + top * row_bytes, rows * row_bytes, &start)) return;
        vkp_command copy = {.verb = VKP_COPY_TO_IMAGE, .number = number, .first = top, .extent = {image->width, rows}};
        copy.source = s->staging.handle;
        copy.range.srcOffset = start;
        vkp_gather(s, copy, 0);
    }
}

static bool vkp_download(vkplan_session *s, const vkp_buffer *buffer, uint64_t offset, uint8_t *data, uint64_t nbytes) {
    for (uint64_t done = 0, part, start; (part = vkp_least(nbytes - done, STAGING_BYTES)) > 0; done += part) {
        if (!take_staging(s, part, &start)) return false;
        vkp_gather_copy(s, buffer->handle, offset + done, s->staging.handle, start, part);
        if (!vkp_flush(s) || !vkp_refresh(s, &s->staging, start, part)) return false;
        vkp_copy_on_host(data + done, s->staging.mapped + start, part);
    }
    return true;
}

static bool vkp_end_transfers(vkplan_session *s) {
    bool is_well = vkp_flush(s);
    if (!s->is_lost) vkp_free_buffer(s, &s->staging);
    return is_well;
}
