// An application with a Vulkan device of its own, which obeys one command a line. support/application.py speaks to it.
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "pretend.h"

#define MOST_TENSORS 16
#define MOST_JOBS 8
#define OFFSET 20 // of each tensor in its buffer

typedef struct buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    char *data;
} buffer;

typedef struct job {
    model_source inputs[MOST_TENSORS];
    model_destination outputs[MOST_TENSORS];
    buffer buffers[2 * MOST_TENSORS];
    model_tensor results[MOST_TENSORS];
} job;

static model_vulkan vulkan = {.get_instance_proc_addr = pretend, .api_version = VK_API_VERSION_1_3};
static VkDeviceCreateInfo device_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1};
static model_needs *needs;
static model_session *session;
static model_error error;
static VkCommandPool pool;
static VkCommandBuffer commands;
static job jobs[MOST_JOBS];
static int job_count;

static bool is(const char *word, const char *other) { return strcmp(word, other) == 0; }
static const char *word(void) { return strtok(NULL, " \n"); }
static int64_t number(void) { return strtoll(word(), NULL, 10); }

// With what the model "needs", with "nothing", or with "everything" as far as the structures of each version go.
static void make_device(const char *features) {
    static VkPhysicalDeviceVulkan13Features v13 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    static VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                                   .pNext = &v13};
    static VkPhysicalDeviceVulkan11Features v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                                   .pNext = &v12};
    static VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v11};
    static const float priority = 1;
    static const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, 0, 1, &priority};
    void *address = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    memcpy(&pretence.find, &address, sizeof address);
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = vulkan.api_version};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    REAL(CreateInstance)(&info, NULL, &vulkan.instance);
    pretence.instance = vulkan.instance;
    REAL(EnumeratePhysicalDevices)(vulkan.instance, &(uint32_t){1}, &vulkan.physical_device);
    if (model_get_needs(&vulkan, &needs, &error)) abort();
    device_info.pQueueCreateInfos = &queue;
    if (is(features, "needs")) {
        device_info.pNext = needs->features;
        device_info.enabledExtensionCount = needs->extension_count;
        device_info.ppEnabledExtensionNames = needs->extensions;
    } else if (is(features, "everything")) {
        REAL(GetPhysicalDeviceFeatures2)(vulkan.physical_device, &all);
        device_info.pNext = &v11;
        device_info.pEnabledFeatures = &all.features;
    }
    if (REAL(CreateDevice)(vulkan.physical_device, &device_info, NULL, &vulkan.device)) abort();
    vulkan.device_info = &device_info;
    REAL(GetDeviceQueue)(vulkan.device, 0, 0, &vulkan.queue);
    REAL(CreateCommandPool)(
        vulkan.device, &(VkCommandPoolCreateInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO}, NULL, &pool);
}

static buffer make_buffer(uint64_t nbytes) {
    buffer made;
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = OFFSET + nbytes};
    info.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    REAL(CreateBuffer)(vulkan.device, &info, NULL, &made.handle);
    VkMemoryRequirements wanted;
    VkPhysicalDeviceMemoryProperties table;
    REAL(GetBufferMemoryRequirements)(vulkan.device, made.handle, &wanted);
    REAL(GetPhysicalDeviceMemoryProperties)(vulkan.physical_device, &table);
    VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, wanted.size, 0};
    while (!(table.memoryTypes[memory.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        memory.memoryTypeIndex++;
    REAL(AllocateMemory)(vulkan.device, &memory, NULL, &made.memory);
    REAL(BindBufferMemory)(vulkan.device, made.handle, made.memory, 0);
    REAL(MapMemory)(vulkan.device, made.memory, 0, VK_WHOLE_SIZE, 0, (void **)&made.data);
    made.data += OFFSET;
    return made;
}

// At an odd address, which the model must not mind.
static char *read_file(const char *path, uint64_t *nbytes) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *nbytes = (uint64_t)ftell(file);
    rewind(file);
    char *data = malloc(*nbytes + 1);
    if (fread(data + 1, 1, *nbytes, file) != *nbytes) abort();
    fclose(file);
    return data + 1;
}

static void free_file(const void *data) { free(data ? (char *)(uintptr_t)data - 1 : NULL); }

static void send_tensor(const model_tensor *tensor, const void *data) {
    printf("@tensor %s %d", tensor->type, tensor->rank);
    for (int n = 0; n < tensor->rank; n++) printf(" %" PRId64, tensor->shape[n]);
    printf(" =");
    for (uint64_t n = 0; n < tensor->nbytes; n++) printf("%02x", ((const unsigned char *)data)[n]);
    printf("\n");
}

// The words are where the outputs go, how many bytes too small their room is, and the inputs' files.
static job *start_job(void) {
    job *made = memset(&jobs[job_count++], 0, sizeof *made);
    const char *place = word();
    bool in_buffers = is(place, "buffers");
    uint64_t lacking = (uint64_t)number();
    for (uint32_t n = 0; n < model_count(MODEL_INPUT); n++) {
        model_source *input = &made->inputs[n];
        input->data = read_file(word(), &input->nbytes);
        if (!in_buffers) continue;
        made->buffers[n] = make_buffer(input->nbytes);
        memcpy(made->buffers[n].data, input->data, input->nbytes);
        free_file(input->data);
        *input = (model_source){NULL, input->nbytes, made->buffers[n].handle, OFFSET};
    }
    for (uint32_t n = 0; n < model_count(MODEL_OUTPUT) && !is(place, "kept"); n++) {
        model_tensor expected;
        uint64_t nbytes = model_describe(session, MODEL_OUTPUT, n, &expected, NULL) ? 0 : expected.nbytes - lacking;
        if (in_buffers) made->buffers[MOST_TENSORS + n] = make_buffer(nbytes);
        made->outputs[n] = (model_destination){in_buffers ? NULL : malloc(nbytes), nbytes,
                                               made->buffers[MOST_TENSORS + n].handle, OFFSET};
    }
    return made;
}

static void note_results(job *done) {
    for (uint32_t n = 0; n < model_count(MODEL_RESULT) && !error.status; n++)
        model_describe(session, MODEL_RESULT, n, &done->results[n], &error);
}

static void end_job(job *done) {
    for (uint32_t n = 0; n < model_count(MODEL_RESULT) && !error.status; n++) {
        const model_destination *output = &done->outputs[n];
        const void *data = output->buffer ? done->buffers[MOST_TENSORS + n].data : output->data;
        send_tensor(&done->results[n], data ? data : done->results[n].data);
    }
    for (int n = 0; n < MOST_TENSORS; n++) free_file(done->inputs[n].data), free(done->outputs[n].data);
    for (int n = 0; n < 2 * MOST_TENSORS; n++) {
        REAL(DestroyBuffer)(vulkan.device, done->buffers[n].handle, NULL);
        REAL(FreeMemory)(vulkan.device, done->buffers[n].memory, NULL);
    }
}

static void run(void) {
    job *started = start_job();
    model_run(session, started->inputs, started->outputs, &error);
    note_results(started);
    end_job(&jobs[--job_count]);
}

static void record(void) {
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, pool, 0, 1};
    if (!commands) {
        REAL(AllocateCommandBuffers)(vulkan.device, &info, &commands);
        REAL(BeginCommandBuffer)(commands,
                                 &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO});
    }
    job *started = start_job();
    model_record(session, commands, started->inputs, started->outputs, &error);
    note_results(started);
    if (error.status) end_job(&jobs[--job_count]);
}

static void submit(void) {
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    REAL(EndCommandBuffer)(commands);
    REAL(QueueSubmit)(vulkan.queue, 1, &info, VK_NULL_HANDLE);
    REAL(QueueWaitIdle)(vulkan.queue);
    model_check_recorded(session, &error);
    for (int n = 0; n < job_count; n++) end_job(&jobs[n]);
    job_count = 0;
    commands = NULL;
}

static void get_state(void) {
    model_tensor tensor;
    for (uint32_t n = 0; n < model_count(MODEL_STATE) && !model_describe(session, MODEL_STATE, n, &tensor, &error);
         n++) {
        void *data = malloc(tensor.nbytes);
        if (!model_get_state(session, n, data, tensor.nbytes, &error)) send_tensor(&tensor, data);
        free(data);
    }
}

static void set_state(void) {
    model_tensor tensors[MOST_TENSORS];
    for (uint32_t n = 0; n < model_count(MODEL_STATE); n++) {
        tensors[n].data = read_file(word(), &tensors[n].nbytes);
        tensors[n].rank = (int)number();
        for (int axis = 0; axis < tensors[n].rank; axis++) tensors[n].shape[axis] = number();
    }
    model_set_state(session, tensors, &error);
    for (uint32_t n = 0; n < model_count(MODEL_STATE); n++) free_file(tensors[n].data);
}

static void load(void) {
    uint64_t nbytes;
    model_options options = {.weights = read_file("model.weights", &nbytes), .vulkan = &vulkan};
    options.weights_bytes = nbytes;
    model_close(session);
    if (!model_load(&options, &session, &error)) printf("@variant %s\n", model_about(session).variant);
    free_file(options.weights);
}

static void obey(const char *command) {
    if (is(command, "load")) load();
    if (is(command, "run")) run();
    if (is(command, "record")) record();
    if (is(command, "submit")) submit();
    if (is(command, "get_state")) get_state();
    if (is(command, "set_state")) set_state();
    if (is(command, "reset")) model_reset(session);
    if (is(command, "size")) {
        const char *name = word();
        model_set_size(session, name, number(), &error);
    }
    if (is(command, "fail")) pretence.calls_until_failure = (long)number(), pretence.failure = (VkResult)number();
    if (is(command, "needs"))
        for (uint32_t n = 0; n < needs->feature_count; n++) printf("@feature %s\n", needs->feature_names[n]);
    if (is(command, "counts")) {
        printf("@counts %ld %ld %ld %ld\n", pretence.submits, pretence.dispatches, pretence.allocations,
               pretence.calls_until_failure);
        pretence.submits = pretence.dispatches = 0;
    }
}

int main(int argc, char **argv) {
    char line[4096];
    if (is(argv[2], "1.1")) vulkan.api_version = VK_API_VERSION_1_1;
    make_device(argv[1]);
    pretence.is_card = is(argv[argc - 1], "card");
    while (fgets(line, sizeof line, stdin)) {
        error = (model_error){MODEL_OK, ""};
        obey(strtok(line, " \n"));
        printf("@end %d %s\n", (int)error.status, error.message);
        fflush(stdout);
    }
    model_close(session);
    model_free_needs(needs);
    REAL(DestroyCommandPool)(vulkan.device, pool, NULL);
    REAL(DestroyDevice)(vulkan.device, NULL);
    REAL(DestroyInstance)(vulkan.instance, NULL);
    return 0;
}
