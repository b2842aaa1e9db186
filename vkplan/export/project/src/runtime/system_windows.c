// Windows.
#include "system.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

static bool to_utf16(const char *text, wchar_t wide[VKP_PATH_BYTES]) {
    return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, VKP_PATH_BYTES) != 0;
}

static PFN_vkGetInstanceProcAddr vkp_find_loader(void) {
    HMODULE library = LoadLibraryExW(L"vulkan-1.dll", NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (!library) return NULL;
    return (PFN_vkGetInstanceProcAddr)(void (*)(void))GetProcAddress(library, "vkGetInstanceProcAddr");
}

static double vkp_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

static bool vkp_get_variable(const char *name, char value[VKP_PATH_BYTES]) {
    wchar_t wide_name[VKP_PATH_BYTES], wide[VKP_PATH_BYTES];
    DWORD length = to_utf16(name, wide_name) ? GetEnvironmentVariableW(wide_name, wide, VKP_PATH_BYTES) : 0;
    return length > 0 && length < VKP_PATH_BYTES &&
           WideCharToMultiByte(CP_UTF8, 0, wide, -1, value, VKP_PATH_BYTES, NULL, NULL);
}

static bool vkp_get_user_cache(char folder[VKP_PATH_BYTES]) {
    static const char SUFFIX[] = "/vkplan";
    if (!vkp_get_variable("LOCALAPPDATA", folder) || strlen(folder) + sizeof SUFFIX > VKP_PATH_BYTES) return false;
    memcpy(folder + strlen(folder), SUFFIX, sizeof SUFFIX);
    return true;
}

static const char *vkp_map_file(const char *path, vkp_bytes *file) {
    wchar_t wide[VKP_PATH_BYTES];
    *file = (vkp_bytes){NULL, 0};
    if (!to_utf16(path, wide)) return "its path is not UTF-8, or is too long";
    HANDLE handle = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE) return "it does not exist, or cannot be opened";
    LARGE_INTEGER size;
    bool is_read = GetFileSizeEx(handle, &size);
    if (is_read && size.QuadPart > 0) {
        HANDLE mapping = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL);
        const uint8_t *data = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0) : NULL;
        if (mapping) CloseHandle(mapping);
        if (data) *file = (vkp_bytes){data, (size_t)size.QuadPart};
        is_read = data != NULL;
    }
    CloseHandle(handle);
    return is_read ? NULL : "it cannot be mapped into memory";
}

static void vkp_unmap_file(vkp_bytes file) {
    if (file.data) UnmapViewOfFile(file.data);
}

static bool write_all(HANDLE handle, vkp_bytes bytes) {
    DWORD written;
    return WriteFile(handle, bytes.data, (DWORD)bytes.nbytes, &written, NULL) && written == bytes.nbytes;
}

static void vkp_replace_file(const char *path, vkp_bytes head, vkp_bytes body) {
    char name[VKP_PATH_BYTES];
    wchar_t draft[VKP_PATH_BYTES], final[VKP_PATH_BYTES];
    int length = snprintf(name, sizeof name, "%s.%lu", path, (unsigned long)GetCurrentThreadId());
    if (length >= (int)sizeof name || !to_utf16(name, draft) || !to_utf16(path, final)) return;
    for (wchar_t *slash = draft; (slash = wcspbrk(slash + 1, L"/\\")) != NULL; *slash = L'\\') {
        *slash = L'\0';
        CreateDirectoryW(draft, NULL);
    }
    HANDLE handle = CreateFileW(draft, GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE) return;
    bool is_whole = write_all(handle, head) && write_all(handle, body);
    if (!CloseHandle(handle) || !is_whole || !MoveFileExW(draft, final, MOVEFILE_REPLACE_EXISTING)) DeleteFileW(draft);
}

static uint32_t vkp_processors(void) {
    SYSTEM_INFO facts;
    GetSystemInfo(&facts);
    return facts.dwNumberOfProcessors;
}
