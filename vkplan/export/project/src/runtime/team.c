// Sharing jobs between threads. If none can be started, the caller does them all.
#include <stdlib.h>

#include "system.h"

#define MOST_HELPERS 15
#define STACK_BYTES (8 << 20) // drivers compile shaders on these threads

static void serve(vkp_team *team);

#ifdef _WIN32
#include <windows.h>

typedef HANDLE helper_thread;
typedef SRWLOCK team_mutex;
#define UNLOCKED SRWLOCK_INIT
#define LOCK AcquireSRWLockExclusive
#define UNLOCK ReleaseSRWLockExclusive

static DWORD WINAPI enter(void *team) {
    serve(team);
    return 0;
}

static bool start_helper(helper_thread *helper, vkp_team *team) {
    *helper = CreateThread(NULL, STACK_BYTES, enter, team, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return *helper != NULL;
}

static void join_helper(helper_thread helper) {
    WaitForSingleObject(helper, INFINITE);
    CloseHandle(helper);
}
#else
#include <pthread.h>

typedef pthread_t helper_thread;
typedef pthread_mutex_t team_mutex;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER
#define LOCK pthread_mutex_lock
#define UNLOCK pthread_mutex_unlock

static void *enter(void *team) {
    serve(team);
    return NULL;
}

static bool start_helper(helper_thread *helper, vkp_team *team) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    bool has_started = pthread_create(helper, &attributes, enter, team) == 0;
    pthread_attr_destroy(&attributes);
    return has_started;
}

static void join_helper(helper_thread helper) { pthread_join(helper, NULL); }
#endif

struct vkp_team {
    vkp_job *job;
    void *context;
    size_t count, next;
    team_mutex turn;
    uint32_t helper_count;
    helper_thread helpers[MOST_HELPERS];
};

static void serve(vkp_team *team) {
    for (;;) {
        LOCK(&team->turn);
        size_t number = team->next++;
        UNLOCK(&team->turn);
        if (number >= team->count) return;
        team->job(team->context, number);
    }
}

static vkp_team *vkp_start_team(vkp_job *job, void *context, size_t count, uint32_t threads) {
    vkp_team *team = threads > 1 && count > 1 ? malloc(sizeof *team) : NULL;
    if (!team) {
        for (size_t number = 0; number < count; number++) job(context, number);
        return NULL;
    }
    *team = (vkp_team){.job = job, .context = context, .count = count, .turn = UNLOCKED};
    uint32_t wanted = (uint32_t)vkp_least(vkp_least(threads, count) - 1, MOST_HELPERS);
    while (team->helper_count < wanted && start_helper(&team->helpers[team->helper_count], team)) team->helper_count++;
    return team;
}

static void vkp_join_team(vkp_team *team) {
    if (!team) return;
    serve(team);
    for (uint32_t n = 0; n < team->helper_count; n++) join_helper(team->helpers[n]);
    free(team);
}
