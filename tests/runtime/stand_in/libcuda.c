/* A stand-in for NVIDIA's driver, built against its real header. It has a Hopper card and a later one, keeps their
   memory on the heap, and runs nothing: it refuses calls that the real driver documents as wrong, and records launches. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define OK CUDA_SUCCESS
#define NEED(condition, error) if (!(condition)) return refusals++, CUDA_ERROR_##error
#define CURRENT (depth ? stack[depth - 1] : NULL)

struct CUctx_st { int device; } contexts[] = {{0}, {1}};
struct CUfunc_st { CUcontext context; int shared, large_clusters; };
static __thread CUcontext stack[8];
static __thread int depth;
static struct { char *base; size_t size; int device; } blocks[256];

/* What tests read and set. Each thread has its own last launch. */
struct launch { uint64_t grid[3], threads, shared, stream, dependent, cooperative, large_clusters, device; void **parameters; };
static __thread struct launch last;
struct launch *last_launch(void) { return &last; }
int launches, refusals, live_blocks, live_events, waits, launch_error, later_arch = 120;
uint64_t clock_ms, slow_threads;

static CUresult init(unsigned flags) { return OK; }
static CUresult version(int *out) { *out = 13000; return OK; }
static CUresult error_string(CUresult error, const char **out) { *out = "the stand-in says no"; return OK; }
static CUresult count(int *out) { *out = 2; return OK; }
static CUresult device(CUdevice *out, int number) { NEED(number == 0 || number == 1, INVALID_DEVICE); *out = number; return OK; }
static CUresult name(char *out, int size, CUdevice device) { strcpy(out, device ? "Later" : "Hopper"); return OK; }
static CUresult attribute(int *out, CUdevice_attribute which, CUdevice device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *out = device ? later_arch / 10 : 9; return OK;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out = device ? later_arch % 10 : 0; return OK;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *out = 132; return OK;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *out = device ? 101376 : 232448; return OK;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

static CUresult retain(CUcontext *out, CUdevice device) { *out = &contexts[device]; return OK; }
static CUresult push(CUcontext context) { NEED(depth < 8, UNKNOWN); stack[depth++] = context; return OK; }
static CUresult pop(CUcontext *out) { NEED(depth, INVALID_CONTEXT); *out = stack[--depth]; return OK; }
static CUresult set_current(CUcontext context) { depth += !depth; stack[depth - 1] = context; return OK; }
static CUresult current(CUcontext *out) { *out = CURRENT; return OK; }
static CUresult current_device(CUdevice *out) { NEED(depth, INVALID_CONTEXT); *out = CURRENT->device; return OK; }
static CUresult wait(void) { NEED(depth, INVALID_CONTEXT); waits++; return OK; }

static CUresult allocate(char **out, size_t size) {
  NEED(depth, INVALID_CONTEXT);
  NEED(size, INVALID_VALUE);
  int i = 0;
  while (i < 256 && blocks[i].base) i++;
  NEED(i < 256 && size < 1ul << 32, OUT_OF_MEMORY);
  *out = blocks[i].base = aligned_alloc(256, size);
  blocks[i].size = size, blocks[i].device = CURRENT->device, live_blocks++;
  return OK;
}
static int block_of(char *address) {
  for (int i = 0; i < 256; i++)
    if (blocks[i].base && address >= blocks[i].base && address < blocks[i].base + blocks[i].size) return i;
  return -1;
}
static CUresult release(char *address) {
  NEED(block_of(address) >= 0, INVALID_VALUE);
  blocks[block_of(address)].base = NULL, live_blocks--;
  free(address);
  return OK;
}
static CUresult pointer_attribute(int *out, CUpointer_attribute which, char *address) {
  NEED(which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && block_of(address) >= 0, INVALID_VALUE);
  *out = blocks[block_of(address)].device;
  return OK;
}
static CUresult copy(char *to, char *from, size_t size) { NEED(depth, INVALID_CONTEXT); memcpy(to, from, size); return OK; }
/* Flushing the L2 clears hundreds of megabytes, which no test reads. */
static CUresult fill(char *to, unsigned char byte, size_t size) { if (size < 1 << 20) memset(to, byte, size); return OK; }

static CUresult load(CUfunction *out, const char *image) {
  NEED(depth, INVALID_CONTEXT);
  NEED(!memcmp(image, "\177ELF", 4), INVALID_IMAGE);
  *out = malloc(sizeof **out);
  **out = (struct CUfunc_st){CURRENT, 48 << 10};
  return OK;
}
static CUresult function(CUfunction *out, CUfunction module, const char *name) { *out = module; return OK; }
static CUresult set_attribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) function->large_clusters = value;
  else if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) function->shared = value;
  else return CUDA_ERROR_INVALID_VALUE;
  return OK;
}
static CUresult launch(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
  NEED(function->context == CURRENT, INVALID_HANDLE);
  NEED(config->sharedMemBytes <= function->shared && config->blockDimY * config->blockDimZ == 1 && !extra, INVALID_VALUE);
  if (launch_error) return launch_error;
  int dependent = 0, cooperative = 0;
  for (CUlaunchAttribute *item = config->attrs; item < config->attrs + config->numAttrs; item++) {
    if (item->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = item->value.cooperative;
    else if (item->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) dependent = item->value.programmaticStreamSerializationAllowed;
    else return CUDA_ERROR_INVALID_VALUE;
  }
  NEED(!cooperative || config->gridDimX <= 132 * 32, COOPERATIVE_LAUNCH_TOO_LARGE);
  last = (struct launch){{config->gridDimX, config->gridDimY, config->gridDimZ}, config->blockDimX, config->sharedMemBytes,
                         (uint64_t)config->hStream, dependent, cooperative, function->large_clusters, CURRENT->device, parameters};
  launches++;
  clock_ms += config->blockDimX == slow_threads ? 5 : 1;
  return OK;
}

/* The map records its arguments as 32-bit words: type, swizzle, fill, then extent, stride and box by dimension. */
static CUresult encode(uint32_t *map, CUtensorMapDataType type, uint32_t rank, void *address, const uint64_t *extents,
                       const uint64_t *strides, const uint32_t *box, const uint32_t *steps, CUtensorMapInterleave interleave,
                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  NEED(depth, INVALID_CONTEXT);
  NEED(rank >= 1 && rank <= 5 && (uintptr_t)address % 16 == 0 && strides, INVALID_VALUE);
  memset(map, 0, 128);
  memcpy(map, &address, 8);
  map[2] = type, map[3] = swizzle, map[4] = fill;
  for (int i = 0; i < rank; i++) {
    NEED(extents[i] && box[i] && box[i] <= 256 && steps[i] == 1 && (!i || strides[i - 1] % 16 == 0), INVALID_VALUE);
    map[5 + 3 * i] = extents[i], map[6 + 3 * i] = i ? strides[i - 1] : 0, map[7 + 3 * i] = box[i];
  }
  return OK;
}

static CUresult event(uint64_t **out) { *out = malloc(8); live_events++; return OK; }
static CUresult record(uint64_t *event) { *event = clock_ms; return OK; }
static CUresult elapsed(float *out, uint64_t *start, uint64_t *end) { *out = *end - *start; return OK; }
static CUresult destroy(uint64_t *event) { free(event); live_events--; return OK; }

CUresult cuGetProcAddress(const char *symbol, void **out, int wanted, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
  static const struct { const char *symbol; void *address; } table[] = {
      {"cuGetProcAddress", cuGetProcAddress},
      {"cuInit", init}, {"cuDriverGetVersion", version}, {"cuGetErrorString", error_string}, {"cuDeviceGetCount", count},
      {"cuDeviceGet", device}, {"cuDeviceGetName", name}, {"cuDeviceGetAttribute", attribute},
      {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop}, {"cuCtxSetCurrent", set_current},
      {"cuCtxGetCurrent", current}, {"cuCtxGetDevice", current_device}, {"cuCtxSynchronize", wait},
      {"cuStreamSynchronize", wait}, {"cuMemAlloc", allocate}, {"cuMemFree", release},
      {"cuPointerGetAttribute", pointer_attribute}, {"cuMemcpyAsync", copy}, {"cuMemsetD8Async", fill},
      {"cuModuleLoadData", load}, {"cuModuleGetFunction", function}, {"cuFuncSetAttribute", set_attribute},
      {"cuLaunchKernelEx", launch}, {"cuTensorMapEncodeTiled", encode}, {"cuEventCreate", event}, {"cuEventRecord", record},
      {"cuEventSynchronize", wait}, {"cuEventElapsedTime", elapsed}, {"cuEventDestroy", destroy}};
  *out = NULL;
  if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++)
    if (!strcmp(symbol, table[i].symbol)) *out = table[i].address;
  return OK;
}
