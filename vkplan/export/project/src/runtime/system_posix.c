// Linux, Android, macOS and the BSDs.
#include "system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// macOS searches none of the places where installers put libraries. MoltenVK works without a loader.
static const char *const LOADERS[] = {
#ifdef __APPLE__
    "libvulkan.1.dylib",
    "@executable_path/../Frameworks/libvulkan.1.dylib",
    "/opt/homebrew/lib/libvulkan.1.dylib",
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/local/lib/libvulkan.1.dylib",
    "libMoltenVK.dylib",
    "@executable_path/../Frameworks/libMoltenVK.dylib",
#else
    "libvulkan.so.1",
    "libvulkan.so", // Android's
#endif
};

static PFN_vkGetInstanceProcAddr vkp_find_loader(void) {
    PFN_vkGetInstanceProcAddr function = NULL;
    for (size_t n = 0; n < sizeof LOADERS / sizeof *LOADERS && !function; n++) {
        void *library = dlopen(LOADERS[n], RTLD_NOW | RTLD_LOCAL);
        void *address = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
        memcpy(&function, &address, sizeof function); // ISO C has no such cast
    }
    return function;
}

static double vkp_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool get_path(const char *variable, const char *suffix, char path[VKP_PATH_BYTES]) {
    const char *value = getenv(variable);
    return value && *value && snprintf(path, VKP_PATH_BYTES, "%s%s", value, suffix) < VKP_PATH_BYTES;
}

static bool vkp_get_variable(const char *name, char value[VKP_PATH_BYTES]) { return get_path(name, "", value); }

static bool vkp_get_user_cache(char folder[VKP_PATH_BYTES]) {
#ifdef __APPLE__
    const char *within_home = "/Library/Caches/vkplan";
#else
    const char *within_home = "/.cache/vkplan";
#endif
    return get_path("XDG_CACHE_HOME", "/vkplan", folder) || get_path("HOME", within_home, folder);
}

static const char *vkp_map_file(const char *path, vkp_bytes *file) {
    *file = (vkp_bytes){NULL, 0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // or a pipe would wait for a writer
    if (descriptor < 0) return strerror(errno);
    const char *problem = NULL;
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) {
        problem = strerror(errno);
    } else if (!S_ISREG(facts.st_mode)) {
        problem = "it is not a file";
    } else if (facts.st_size > 0) {
        void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED) problem = strerror(errno);
        else *file = (vkp_bytes){data, (size_t)facts.st_size};
    }
    close(descriptor);
    return problem;
}

static void vkp_unmap_file(vkp_bytes file) {
    if (file.data) munmap((void *)(uintptr_t)file.data, file.nbytes);
}

static void vkp_replace_file(const char *path, vkp_bytes head, vkp_bytes body) {
    char draft[VKP_PATH_BYTES];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft) return;
    for (char *slash = draft; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(draft, 0777);
    }
    int descriptor = mkstemp(draft);
    if (descriptor < 0) return;
    bool is_whole = write(descriptor, head.data, head.nbytes) == (ssize_t)head.nbytes &&
                    write(descriptor, body.data, body.nbytes) == (ssize_t)body.nbytes;
    if (close(descriptor) != 0 || !is_whole || rename(draft, path) != 0) unlink(draft);
}

static uint32_t vkp_processors(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? (uint32_t)count : 1;
}
