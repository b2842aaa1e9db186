// Doubles the size of raw RGB frames, from stdin to stdout, on a Vulkan device that this program makes and owns.
//
//     vkplan compile models/upscaler.onnx --shape image=1,3,8:720,8:1280 --target nvidia --target portable
//     vkplan export upscaler.vkplan -o upscaler
//     cc -O2 examples/upscale_frames.c upscaler/src/*.c -Iupscaler/include -lvulkan -o upscale_frames
//     ./upscale_frames upscaler/upscaler.weights 640 360 < small.rgb > large.rgb
//
// A player would decode into `small` and draw from `large` in the same command buffer, so no frame would leave the GPU.
#include <stdio.h>
#include <stdlib.h>
#include <vkplan/upscaler.h>

#define CHECK(call) check((call) == 0, #call)

static upscaler_error error;
static upscaler_vulkan gpu = {.get_instance_proc_addr = vkGetInstanceProcAddr, .api_version = VK_API_VERSION_1_1};

static void check(bool is_well, const char *what) {
    if (is_well) return;
    fprintf(stderr, "error: %s\n", error.status ? error.message : what);
    exit(1);
}

static upscaler_session *make_device_and_load(const char *weights) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = gpu.api_version};
    VkInstanceCreateInfo instance = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    CHECK(vkCreateInstance(&instance, NULL, &gpu.instance));
    vkEnumeratePhysicalDevices(gpu.instance, &(uint32_t){1}, &gpu.physical_device);

    upscaler_needs *needs;
    CHECK(upscaler_get_needs(&gpu, &needs, &error));
    VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, gpu.queue_family, 1, &(float){1}};
    VkDeviceCreateInfo device = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = needs->features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = needs->extension_count,
        .ppEnabledExtensionNames = needs->extensions,
    };
    CHECK(vkCreateDevice(gpu.physical_device, &device, NULL, &gpu.device));
    vkGetDeviceQueue(gpu.device, gpu.queue_family, 0, &gpu.queue);
    gpu.device_info = &device;

    upscaler_session *session;
    CHECK(upscaler_load(&(upscaler_options){.weights_path = weights, .vulkan = &gpu}, &session, &error));
    upscaler_free_needs(needs);
    return session;
}

// Three planes of floats from 0 to 1, which the host can reach.
typedef struct frame {
    VkBuffer buffer;
    VkDeviceMemory memory;
    float *planes;
    size_t pixels, nbytes;
} frame;

static frame make_frame(size_t pixels) {
    frame made = {.pixels = pixels, .nbytes = 3 * pixels * sizeof(float)};
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = made.nbytes};
    info.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CHECK(vkCreateBuffer(gpu.device, &info, NULL, &made.buffer));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties table;
    vkGetBufferMemoryRequirements(gpu.device, made.buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(gpu.physical_device, &table);
    VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, UINT32_MAX};
    for (uint32_t type = table.memoryTypeCount; type--;) { // the first coherent one that is cached, or any
        VkMemoryPropertyFlags flags = needs.memoryTypeBits >> type & 1 ? table.memoryTypes[type].propertyFlags : 0;
        bool is_better = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT || memory.memoryTypeIndex == UINT32_MAX;
        if (flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT && is_better) memory.memoryTypeIndex = type;
    }
    CHECK(vkAllocateMemory(gpu.device, &memory, NULL, &made.memory));
    CHECK(vkBindBufferMemory(gpu.device, made.buffer, made.memory, 0));
    CHECK(vkMapMemory(gpu.device, made.memory, 0, VK_WHOLE_SIZE, 0, (void **)&made.planes));
    return made;
}

static bool read_frame(frame small, unsigned char *rgb) {
    if (fread(rgb, 3, small.pixels, stdin) != small.pixels) return false;
    for (size_t n = 0; n < 3 * small.pixels; n++) small.planes[n % 3 * small.pixels + n / 3] = rgb[n] / 255.0f;
    return true;
}

static void write_frame(frame large, unsigned char *rgb) {
    for (size_t n = 0; n < 3 * large.pixels; n++) {
        float level = large.planes[n % 3 * large.pixels + n / 3];
        rgb[n] = level >= 1 ? 255 : level > 0 ? (unsigned char)(255 * level + 0.5f) : 0;
    }
    check(fwrite(rgb, 3, large.pixels, stdout) == large.pixels, "cannot write a frame");
}

int main(int argc, char **argv) {
    check(argc == 4, "usage: upscale_frames WEIGHTS WIDTH HEIGHT < small.rgb > large.rgb");
    int width = atoi(argv[2]), height = atoi(argv[3]);
    upscaler_session *session = make_device_and_load(argv[1]);
    CHECK(upscaler_set_size(session, "width", width, &error));
    CHECK(upscaler_set_size(session, "height", height, &error));
    frame small = make_frame((size_t)width * height), large = make_frame(4 * small.pixels);

    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL, 0, gpu.queue_family};
    VkCommandBufferAllocateInfo one = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandBufferCount = 1};
    VkCommandBuffer commands;
    CHECK(vkCreateCommandPool(gpu.device, &pool, NULL, &one.commandPool));
    CHECK(vkAllocateCommandBuffers(gpu.device, &one, &commands));
    CHECK(vkBeginCommandBuffer(commands,
                               &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
    upscaler_source input = {.buffer = small.buffer, .nbytes = small.nbytes};
    upscaler_destination output = {.buffer = large.buffer, .nbytes = large.nbytes};
    CHECK(upscaler_record(session, commands, &input, &output, &error));
    CHECK(vkEndCommandBuffer(commands));

    unsigned char *rgb = malloc(3 * large.pixels);
    check(rgb, "out of memory");
    VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    while (read_frame(small, rgb)) {
        CHECK(vkQueueSubmit(gpu.queue, 1, &submit, VK_NULL_HANDLE));
        CHECK(vkQueueWaitIdle(gpu.queue));
        write_frame(large, rgb);
    }

    free(rgb);
    upscaler_close(session);
    vkDestroyCommandPool(gpu.device, one.commandPool, NULL);
    for (int n = 0; n < 2; n++) {
        vkDestroyBuffer(gpu.device, (n ? small : large).buffer, NULL);
        vkFreeMemory(gpu.device, (n ? small : large).memory, NULL);
    }
    vkDestroyDevice(gpu.device, NULL);
    vkDestroyInstance(gpu.instance, NULL);
    return 0;
}
