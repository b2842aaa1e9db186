// Runs the model on raw files. It uses only the public header, as an application would.
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vkplan/model.h>

#include "weights_path.h"

enum { FAILED = 1, MISUSED = 2 };

static const char USAGE[] =
    "usage: run [OPTIONS] IN... OUT...\n"
    "\n"
    "Files are raw dense arrays, in the model's order. More sets of files are further runs, which share the state.\n"
    "\n"
    "  --dim NAME=SIZE   the size of a range; between two sets of files, from there on\n"
    "  --list            show the ranges and the tensors\n"
    "  --device DEVICE   an index, or a part of a name\n"
    "  --variant NAME    load only this variant\n"
    "  --weights FILE    if they have moved since the build\n"
    "  --time RUNS       repeat each run, and show the median time\n";

// Everything is here, so that any failure can free it.
static struct {
    vkplan_session *session;
    vkplan_source *inputs;
    double *seconds;
} held;

static vkplan_error error;

static void free_inputs(void) {
    for (uint32_t n = 0; held.inputs && n < vkplan_count(VKPLAN_INPUT); n++) {
        free((void *)(uintptr_t)held.inputs[n].data);
        held.inputs[n].data = NULL;
    }
}

static void leave(int code) {
    free_inputs();
    free(held.inputs);
    free(held.seconds);
    vkplan_close(held.session);
    exit(code);
}

// Names come from models of any origin, so none may hold a control sequence when shown.
static void show(FILE *stream, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_control = *at < ' ' || *at == 0x7F || (*at == 0xC2 && at[1] < 0xA0);
        fprintf(stream, is_control ? "\\x%02x" : "%c", *at);
        if (is_control && *at == 0xC2 && at[1]) fprintf(stream, "\\x%02x", *++at);
    }
}

static void tell(const char *kind, const char *message) {
    fprintf(stderr, "%s: ", kind);
    show(stderr, message);
    fputc('\n', stderr);
}

static void stop(int code, const char *format, ...) {
    char message[sizeof error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    tell("error", message);
    if (code == MISUSED) fputs("See 'run --help'.\n", stderr);
    leave(code);
}

static void need(vkplan_status status) {
    if (status != VKPLAN_OK) stop(status == VKPLAN_ERROR_ARGUMENT ? MISUSED : FAILED, "%s", error.message);
}

static void *allocate(uint64_t count, size_t size) {
    void *memory = count < SIZE_MAX / size ? calloc((size_t)count + 1, size) : NULL;
    if (!memory) stop(FAILED, "this machine ran out of memory");
    return memory;
}

static double now(void) {
#ifdef _WIN32
    return (double)clock() / CLOCKS_PER_SEC; // which there is the wall's
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
#endif
}

static int64_t number(const char *text, const char *option) {
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < 0) stop(MISUSED, "%s takes a whole number, not '%s'", option, text);
    return value;
}

static void set_dim(char *setting) {
    char *sign = strrchr(setting, '=');
    if (!sign) stop(MISUSED, "--dim takes NAME=SIZE, not '%s'", setting);
    *sign = '\0';
    need(vkplan_set_size(held.session, setting, number(sign + 1, "--dim"), &error));
}

static void list_tensors(vkplan_kind kind, const char *title) {
    for (uint32_t n = 0; n < vkplan_count(kind); n++) {
        vkplan_tensor tensor;
        vkplan_describe(held.session, kind, n, &tensor, NULL);
        printf("%-8s", title);
        show(stdout, tensor.name);
        printf(": %s ", tensor.type);
        show(stdout, tensor.form);
        printf("\n");
    }
}

static void list(void) {
    vkplan_info info = vkplan_about(held.session);
    printf("variant ");
    show(stdout, info.variant);
    printf(", on %s\n", info.device);
    vkplan_range range;
    for (uint32_t n = 0; vkplan_get_range(held.session, n, &range); n++) {
        printf("range   ");
        show(stdout, range.name);
        printf(": %" PRId64 " to %" PRId64 ", by %" PRId64 "\n", range.low, range.high, range.multiple);
    }
    list_tensors(VKPLAN_INPUT, "input");
    list_tensors(VKPLAN_OUTPUT, "output");
    list_tensors(VKPLAN_STATE, "state");
}

// One byte more than the input has is asked for, which shows a file that is too long.
static void read_input(uint32_t index, const char *path) {
    vkplan_tensor tensor;
    if (vkplan_describe(held.session, VKPLAN_INPUT, index, &tensor, &error) == VKPLAN_ERROR_ARGUMENT)
        stop(MISUSED, "%s; add --dim", error.message);
    need(error.status);
    void *data = allocate(tensor.nbytes, 1);
    held.inputs[index] = (vkplan_source){.data = data, .nbytes = tensor.nbytes};
    FILE *file = fopen(path, "rb");
    size_t nbytes = file ? fread(data, 1, (size_t)tensor.nbytes + 1, file) : 0;
    int reason = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (reason) stop(FAILED, "cannot read '%s': %s", path, strerror(reason));
    if (nbytes != tensor.nbytes)
        stop(FAILED, "'%s' is too %s for input '%s', which is %" PRIu64 " bytes of %s at these sizes", path,
             nbytes < tensor.nbytes ? "short" : "long", tensor.name, tensor.nbytes, tensor.type);
}

static void write_output(uint32_t index, const char *path) {
    vkplan_tensor tensor;
    need(vkplan_describe(held.session, VKPLAN_RESULT, index, &tensor, &error));
    FILE *file = fopen(path, "wb");
    bool is_whole = file && (!tensor.nbytes || fwrite(tensor.data, (size_t)tensor.nbytes, 1, file) == 1);
    if (!file || fclose(file) != 0 || !is_whole) stop(FAILED, "cannot write '%s': %s", path, strerror(errno));
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run(char **files, int64_t timed_runs) {
    uint32_t inputs = vkplan_count(VKPLAN_INPUT);
    for (uint32_t n = 0; n < inputs; n++) read_input(n, files[n]);
    need(vkplan_run(held.session, held.inputs, NULL, &error));
    for (int64_t n = 0; n < timed_runs; n++) {
        double start = now();
        need(vkplan_run(held.session, held.inputs, NULL, &error));
        held.seconds[n] = now() - start;
    }
    qsort(held.seconds, (size_t)timed_runs, sizeof *held.seconds, compare);
    if (timed_runs) printf("run: %.4f ms\n", 1e3 * held.seconds[timed_runs / 2]);
    for (uint32_t n = 0; n < vkplan_count(VKPLAN_RESULT); n++) write_output(n, files[inputs + n]);
    free_inputs();
}

typedef struct arguments {
    vkplan_options options;
    int64_t timed_runs;
    bool lists;
    char **rest; // in their order: files, and each --dim's setting after a NULL
    int rest_count, file_count;
} arguments;

static bool is(const char *argument, const char *option) { return strcmp(argument, option) == 0; }

// Moves what is not for the load to the start of `argv`.
static arguments parse(int argc, char **argv) {
    arguments given = {.options.weights_path = WEIGHTS_PATH, .rest = argv};
    for (int n = 1; n < argc; n++) {
        char *argument = argv[n];
        if (is(argument, "-h") || is(argument, "--help")) {
            fputs(USAGE, stdout);
            leave(0);
        } else if (is(argument, "--list")) {
            given.lists = true;
        } else if (strncmp(argument, "--", 2) != 0) {
            given.rest[given.rest_count++] = argument;
            given.file_count++;
        } else if (n + 1 == argc) {
            stop(MISUSED, "%s is no option, or lacks its value", argument);
        } else if (is(argument, "--dim")) {
            given.rest[given.rest_count++] = NULL;
            given.rest[given.rest_count++] = argv[++n];
        } else if (is(argument, "--device")) {
            given.options.device = argv[++n];
        } else if (is(argument, "--variant")) {
            given.options.variant = argv[++n];
        } else if (is(argument, "--weights")) {
            given.options.weights_path = argv[++n];
        } else if (is(argument, "--time")) {
            given.timed_runs = number(argv[++n], argument);
        } else {
            stop(MISUSED, "there is no option %s", argument);
        }
    }
    return given;
}

// A --dim belongs to the set of files that it precedes or interrupts, and after the last set, to that one.
static void run_each_set(arguments given, int set_size) {
    int gathered = 0;
    for (int n = 0; n < given.rest_count; n++) {
        if (!given.rest[n]) {
            set_dim(given.rest[++n]);
            continue;
        }
        given.rest[gathered++] = given.rest[n];
        if (--given.file_count == 0 || gathered < set_size) continue;
        run(given.rest, given.timed_runs);
        gathered = 0;
    }
    if (given.lists) list();
    if (gathered) run(given.rest, given.timed_runs);
}

int main(int argc, char **argv) {
    double start = now();
    arguments given = parse(argc, argv);
    int inputs = (int)vkplan_count(VKPLAN_INPUT), outputs = (int)vkplan_count(VKPLAN_OUTPUT),
        set_size = inputs + outputs;
    if (given.file_count ? !set_size || given.file_count % set_size : !given.lists)
        stop(MISUSED, "a run takes %d input file(s) and %d output file(s), but there are %d in all", inputs, outputs,
             given.file_count);
    held.inputs = allocate((uint64_t)inputs, sizeof *held.inputs);
    held.seconds = allocate((uint64_t)given.timed_runs, sizeof *held.seconds);
    need(vkplan_load(&given.options, &held.session, &error));
    if (given.timed_runs) printf("load: %.1f ms\n", 1e3 * (now() - start));
    if (vkplan_about(held.session).warning) tell("warning", vkplan_about(held.session).warning);
    run_each_set(given, set_size);
    leave(0);
}
