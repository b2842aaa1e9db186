// The Vulkan plumbing, which is the same for every model. It is one unit, so that its parts share static functions:
// they keep the library small, and cannot clash with those of another export.
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif

// The system's headers come before any other part's macros.
#ifdef _WIN32
#include "runtime/system_windows.c"
#else
#include "runtime/system_posix.c"
#endif
#include "runtime/team.c"

#include "runtime/adapter.c"
#include "runtime/cache.c"
#include "runtime/commands.c"
#include "runtime/device.c"
#include "runtime/errors.c"
#include "runtime/families.c"
#include "runtime/formulas.c"
#include "runtime/instance.c"
#include "runtime/load.c"
#include "runtime/memory.c"
#include "runtime/numbers.c"
#include "runtime/pipelines.c"
#include "runtime/recorder.c"
#include "runtime/requirements.c"
#include "runtime/resources.c"
#include "runtime/running.c"
#include "runtime/sample.c"
#include "runtime/sizes.c"
#include "runtime/state.c"
#include "runtime/state_access.c"
#include "runtime/steps.c"
#include "runtime/switches.c"
#include "runtime/transfer.c"
#include "runtime/weights.c"
