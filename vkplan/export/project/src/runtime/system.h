// All that differs between operating systems. Paths are UTF-8.
#ifndef VKP_SYSTEM_H
#define VKP_SYSTEM_H

#include "../plan.h"
#include "arithmetic.h"

#define VKP_PATH_BYTES 4096

// From the system's Vulkan loader, which stays loaded; NULL if there is none.
static PFN_vkGetInstanceProcAddr vkp_find_loader(void);

static double vkp_seconds(void);

// False if it is not set, is empty or is too long.
static bool vkp_get_variable(const char *name, char value[VKP_PATH_BYTES]);
static bool vkp_get_user_cache(char folder[VKP_PATH_BYTES]);

typedef struct vkp_bytes {
    const uint8_t *data;
    size_t nbytes;
} vkp_bytes;

// Returns NULL, or why it could not.
static const char *vkp_map_file(const char *path, vkp_bytes *file);
static void vkp_unmap_file(vkp_bytes file);

// Puts the two parts, joined, in the place of any old file, making its folders. A failure leaves the old one.
static void vkp_replace_file(const char *path, vkp_bytes head, vkp_bytes body);

static uint32_t vkp_processors(void);

// Calls job(context, n) for each n below the count, on this many threads. The caller is one, once it joins them.
typedef void vkp_job(void *context, size_t number);
typedef struct vkp_team vkp_team;
static vkp_team *vkp_start_team(vkp_job *job, void *context, size_t count, uint32_t threads);
static void vkp_join_team(vkp_team *team);

#endif
