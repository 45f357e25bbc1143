/* Stands in for the HIP runtime, with a gfx942 and a gfx950. It is compiled against HIP's own header.
 * Device memory is host memory. A launch runs nothing: it builds the kernel's argument segment as the code object's
 * metadata describes it, and refuses what that metadata or the device would not allow. */
#define __HIP_PLATFORM_AMD__
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const CHIPS[] = {"gfx942", "gfx950"};
static const size_t LDS_BYTES[] = {64 << 10, 160 << 10};
static __thread int current;

struct { uint64_t x, y, z, threads, shared, stream, device, size; unsigned char segment[512]; } last_launch;
int live_allocations, live_events, pending_error, sticky_error;

static struct { char *start; size_t size; int device; } allocations[1024];
static int allocated;

struct argument { uint64_t offset, size; char kind[64]; };
struct ihipModule_t {
    struct argument arguments[64];
    int count, device;
    uint64_t most_threads, fixed_lds;
    char symbol[64], target[64];
};

static hipError_t fail(hipError_t error) { return sticky_error = error; }

hipError_t hipRuntimeGetVersion(int *version) {
    *version = atoi(getenv("STAND_IN_VERSION") ?: "60342131");
    return hipSuccess;
}

static int device_of(const void *address) {
    for (int i = 0; i < allocated; i++)
        if ((size_t)((const char *)address - allocations[i].start) < allocations[i].size) return allocations[i].device;
    return -1;
}

static uint64_t big_endian(const unsigned char **at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | *(*at)++;
    return value;
}

/* Walks one MessagePack value, which its map calls `key`. A string is also left in `text`. */
static void walk(const unsigned char **at, const char *key, char *text, hipModule_t module) {
    unsigned tag = *(*at)++;
    struct argument *argument = &module->arguments[module->count];
    char inner[64], unused[64];
    if (tag < 0x80 || (tag >= 0xcc && tag <= 0xcf)) {
        uint64_t number = tag < 0x80 ? tag : big_endian(at, 1 << (tag - 0xcc));
        if (!strcmp(key, ".offset")) argument->offset = number;
        if (!strcmp(key, ".size")) argument->size = number;
        if (!strcmp(key, ".max_flat_workgroup_size")) module->most_threads = number;
        if (!strcmp(key, ".group_segment_fixed_size")) module->fixed_lds = number;
    } else if (tag >> 5 == 5 || tag == 0xd9) {
        int length = tag == 0xd9 ? big_endian(at, 1) : tag & 31;
        snprintf(text, 64, "%.*s", length, *at);
        *at += length;
        if (!strcmp(key, ".value_kind")) strcpy(argument->kind, text);
        if (!strcmp(key, ".symbol")) strcpy(module->symbol, text);
        if (!strcmp(key, "amdhsa.target")) strcpy(module->target, text);
    } else if (tag >> 4 == 9 || tag == 0xdc) {
        for (int n = tag == 0xdc ? big_endian(at, 2) : tag & 15; n--; module->count += !strcmp(key, ".args"))
            walk(at, "", unused, module);
    } else if (tag >> 4 == 8 || tag == 0xde) {
        for (int n = tag == 0xde ? big_endian(at, 2) : tag & 15; n--;) {
            walk(at, "", inner, module);
            walk(at, inner, unused, module);
        }
    }
}

hipError_t hipModuleLoadData(hipModule_t *result, const void *image) {
    const Elf64_Ehdr *header = image;
    if (memcmp(image, ELFMAG, SELFMAG) || header->e_type != ET_DYN || header->e_machine != EM_AMDGPU)
        return fail(hipErrorInvalidImage);
    hipModule_t module = *result = calloc(1, sizeof *module);
    const Elf64_Phdr *segments = (const void *)((const char *)image + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++) {
        const unsigned char *at = (const unsigned char *)image + segments[i].p_offset + sizeof(Elf64_Nhdr) + 8;
        char unused[64];
        if (segments[i].p_type == PT_NOTE) walk(&at, "", unused, module);
    }
    module->device = current;
    return strstr(module->target, CHIPS[current]) ? hipSuccess : fail(hipErrorNoBinaryForGpu);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s.kd", name);
    *function = (hipFunction_t)module;
    return strcmp(symbol, module->symbol) ? fail(hipErrorNotFound) : hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra) {
    hipModule_t module = (hipModule_t)function;
    if (module->device != current) return fail(hipErrorInvalidDevice);
    if (extra || threads * threads_y * threads_z != module->most_threads || module->fixed_lds + shared > LDS_BYTES[current])
        return fail(hipErrorInvalidValue);
    last_launch = (__typeof__(last_launch)){x, y, z, threads, shared, (uint64_t)stream, current};
    for (struct argument *each = module->arguments; each < module->arguments + module->count; each++) {
        if (!strncmp(each->kind, "hidden_", 7)) continue;
        void *value = *parameters++;
        if (!strcmp(each->kind, "global_buffer") && device_of(*(void **)value) != current)
            return fail(hipErrorInvalidDevicePointer);
        memcpy(last_launch.segment + each->offset, value, each->size);
        last_launch.size = each->offset + each->size;
    }
    return hipSuccess;
}

int cooperative_launches;
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                            unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                            void **parameters) {
    cooperative_launches++;
    return hipModuleLaunchKernel(function, x, y, z, threads, threads_y, threads_z, shared, stream, parameters, NULL);
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int device) {
    *properties = (hipDeviceProp_tR0600){.sharedMemPerBlock = LDS_BYTES[device], .multiProcessorCount = 304 - 48 * device};
    sprintf(properties->name, "Stand-in %d", device);
    sprintf(properties->gcnArchName, "%s:sramecc+:xnack-", CHIPS[device]);
    return hipSuccess;
}

hipError_t hipMalloc(void **address, size_t size) {
    if (size >> 32) return fail(hipErrorOutOfMemory);
    *address = allocations[allocated].start = aligned_alloc(256, (size | 255) + 1);
    allocations[allocated].size = size, allocations[allocated++].device = current, live_allocations++;
    return hipSuccess;
}

hipError_t hipPointerGetAttribute(void *result, hipPointer_attribute attribute, hipDeviceptr_t address) {
    *(int *)result = device_of(address);
    return attribute == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL && *(int *)result >= 0 ? hipSuccess : fail(hipErrorInvalidValue);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
    memcpy(to, from, size);
    return kind == hipMemcpyDefault ? hipSuccess : fail(hipErrorInvalidMemcpyDirection);
}

const char *hipGetErrorName(hipError_t error) {
    return error == hipErrorOutOfMemory ? "hipErrorOutOfMemory"
         : error == hipErrorIllegalAddress ? "hipErrorIllegalAddress" : "hipErrorUnknown";
}

const char *hipGetErrorString(hipError_t error) { return "the stand-in refused"; }
hipError_t hipGetLastError(void) { int error = sticky_error; sticky_error = 0; return error; }
hipError_t hipGetDeviceCount(int *count) { *count = 2; return hipSuccess; }
hipError_t hipGetDevice(int *device) { *device = current; return hipSuccess; }
hipError_t hipSetDevice(int device) { current = device; return hipSuccess; }
hipError_t hipFree(void *address) { live_allocations--; return hipSuccess; }
hipError_t hipMemsetAsync(void *to, int byte, size_t size, hipStream_t stream) { memset(to, byte, size); return hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return pending_error; }
hipError_t hipStreamSynchronize(hipStream_t stream) { return pending_error; }
hipError_t hipEventCreate(hipEvent_t *event) { *event = calloc(1, sizeof(int)); live_events++; return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { static int now; *(int *)event = ++now; return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t event) { return hipSuccess; }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) { *ms = *(int *)end - *(int *)start; return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { free(event); live_events--; return hipSuccess; }
