/* peer_driver LIBRARY MODEL [DUMP]: one warm, single-thread inference through a peer's API; in half precision if $FP16 is set.
 * Inputs are a fixed pseudo-random sequence, open dimensions are 1, and DUMP receives the first output's bytes. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ruler.h"

enum { MAX = 16, WARM_UPS = 2 };
typedef void *P;
static P library, *ort;

static void fail(const char *what, const char *why) { fprintf(stderr, "driver: %s: %s\n", what, why), exit(1); }
static P find(const char *name) { P f = dlsym(library, name); if (!f) fail(name, "not exported"); return f; }
static void check(const char *name, P status) { if (status) fail(name, ((const char *(*)(P))ort[2])(status)); }
#define LITERT(name, ...) if (((int (*)())find("LiteRt" #name))(__VA_ARGS__)) fail(#name, "failed")
#define ORT(slot, name, ...) check(#name, ((P(*)())ort[slot])(__VA_ARGS__)) /* slot in the append-only OrtApi table */

static void fill(P data, size_t count, int is_float) {
  static uint32_t state = 1;
  for (size_t i = 0; i < count; i++) {
    int8_t value = (state = state * 1664525 + 1013904223) >> 24;
    if (is_float) ((float *)data)[i] = value / 128.0f;
    else ((int8_t *)data)[i] = value;
  }
}

static size_t litert(const char *path, P *result) {
  P env, model, options, compiled, signature, tensor, needs, data, buffers[2][MAX];
  size_t n[2], bytes;
  LITERT(CreateEnvironment, 0, NULL, &env);
  LITERT(CreateModelFromFile, env, path, &model);
  LITERT(CreateOptions, &options);
  LITERT(SetOptionsHardwareAccelerators, options, 1 /* CPU, which means XNNPACK */);
  if (getenv("FP16")) {
    LITERT(CreateOpaqueOptions, "cpu_options", strdup("flags = 7\n") /* QS8, QU8, FORCE_FP16 */, free, &data);
    LITERT(AddOpaqueOptions, options, data);
  }
  LITERT(CreateCompiledModel, env, model, options, &compiled);
  LITERT(GetModelSignature, model, 0L, &signature);
  LITERT(GetNumSignatureInputs, signature, &n[0]);
  LITERT(GetNumSignatureOutputs, signature, &n[1]);
  if (n[0] > MAX || n[1] > MAX) fail(path, "too many inputs or outputs");
  for (int out = 0; out < 2; out++)
    for (size_t i = 0; i < n[out]; i++) {
      int32_t type[64]; /* room for a LiteRtRankedTensorType: element type, rank, dimensions, ... */
      if (out) {
        LITERT(GetSignatureOutputTensorByIndex, signature, i, &tensor);
        LITERT(GetCompiledModelOutputBufferRequirements, compiled, 0L, i, &needs);
      } else {
        LITERT(GetSignatureInputTensorByIndex, signature, i, &tensor);
        LITERT(GetCompiledModelInputBufferRequirements, compiled, 0L, i, &needs);
      }
      LITERT(GetRankedTensorType, tensor, type);
      for (int d = 0; d < (type[1] & 127); d++) type[2 + d] = type[2 + d] < 0 ? 1 : type[2 + d];
      LITERT(CreateManagedTensorBufferFromRequirements, env, type, needs, &buffers[out][i]);
      LITERT(GetTensorBufferPackedSize, buffers[out][i], &bytes);
      LITERT(LockTensorBuffer, buffers[out][i], &data, 1 /* write */);
      if (!out) fill(data, type[0] == 1 ? bytes / 4 : bytes, type[0] == 1);
      LITERT(UnlockTensorBuffer, buffers[out][i]);
    }
  int (*run)() = find("LiteRtRunCompiledModel"), status = 0;
  for (int i = 0; i <= WARM_UPS; i++) {
    if (i == WARM_UPS) RULER_BEGIN();
    status |= run(compiled, 0L, n[0], buffers[0], n[1], buffers[1]);
    RULER_END();
  }
  if (status) fail(path, "inference failed");
  LITERT(GetTensorBufferPackedSize, buffers[1][0], &bytes);
  LITERT(LockTensorBuffer, buffers[1][0], result, 0 /* read */);
  return bytes;
}

static size_t onnxruntime(const char *path, P *result) {
  P env, options, session, allocator, info, shape, data, names[2][MAX], values[2][MAX] = {0};
  size_t n[2], rank, count;
  int type;
  ort = (*(P * (**)(uint32_t))((P(*)(void))find("OrtGetApiBase"))())(16);
  ORT(3, CreateEnv, 3 /* log errors only */, "peers", &env);
  ORT(6, DisableTelemetryEvents, env);
  ORT(10, CreateSessionOptions, &options);
  ORT(23, SetSessionGraphOptimizationLevel, options, 99 /* all */);
  ORT(24, SetIntraOpNumThreads, options, 1);
  ORT(7, CreateSession, env, path, options, &session);
  ORT(78, GetAllocatorWithDefaultOptions, &allocator);
  ORT(30, SessionGetInputCount, session, &n[0]);
  ORT(31, SessionGetOutputCount, session, &n[1]);
  if (n[0] > MAX || n[1] > MAX) fail(path, "too many inputs or outputs");
  for (size_t i = 0; i < n[1]; i++) ORT(37, SessionGetOutputName, session, i, allocator, &names[1][i]);
  for (size_t i = 0; i < n[0]; i++) {
    int64_t dims[MAX];
    ORT(36, SessionGetInputName, session, i, allocator, &names[0][i]);
    ORT(33, SessionGetInputTypeInfo, session, i, &info);
    ORT(55, CastTypeInfoToTensorInfo, info, &shape);
    ORT(60, GetTensorElementType, shape, &type);
    ORT(61, GetDimensionsCount, shape, &rank);
    if (rank > MAX || type > 3) fail(path, "inputs must be float32, uint8 or int8 tensors");
    ORT(62, GetDimensions, shape, dims, rank);
    count = 1;
    for (size_t d = 0; d < rank; d++) count *= dims[d] = dims[d] < 0 ? 1 : dims[d];
    ORT(48, CreateTensorAsOrtValue, allocator, dims, rank, type, &values[0][i]);
    ORT(51, GetTensorMutableData, values[0][i], &data);
    fill(data, count, type == 1);
  }
  for (int i = 0; i <= WARM_UPS; i++) { /* the first run allocates the outputs; later runs reuse them */
    if (i == WARM_UPS) RULER_BEGIN();
    ORT(9, Run, session, NULL, names[0], values[0], n[0], names[1], n[1], values[1]);
    RULER_END();
  }
  ORT(65, GetTensorTypeAndShape, values[1][0], &shape);
  ORT(60, GetTensorElementType, shape, &type);
  ORT(64, GetTensorShapeElementCount, shape, &count);
  ORT(51, GetTensorMutableData, values[1][0], result);
  return count * (type == 2 || type == 3 ? 1 : type == 1 || type == 6 ? 4 : 0);
}

/* MNN's wheel is a Python extension that exports its C++ API. These let it load without Python. */
char PyCapsule_Type, PyEllipsis_Type, PyFloat_Type, PySlice_Type, _Py_FalseStruct, _Py_NoneStruct, _Py_TrueStruct,
    PyExc_Exception, PyExc_ModuleNotFoundError, PyExc_RuntimeError, PyExc_TypeError, PyExc_ValueError;
#define MNN(type, mangled, ...) ((type(*)())find("_ZN" mangled))(__VA_ARGS__)

/* For a model of one float input. The copies between the caller's layout and MNN's are part of a call. */
static size_t mnn(const char *path, P *result) {
  struct { int memory, power, precision; P shared; } backend = {.precision = getenv("FP16") ? 2 : 0};
  struct { P keep[3]; int type, threads; P path[6]; int mode, padding, backup; P backend; } config = {
      .threads = 1, .backend = &backend};
  struct { P device[2], data; } *in, *out;
  P net = MNN(P, "3MNN11Interpreter14createFromFileEPKc", path);
  P session = net ? MNN(P, "3MNN11Interpreter13createSessionERKNS_14ScheduleConfigE", net, &config) : NULL;
  if (!session) fail(path, "cannot load");
  P input = MNN(P, "3MNN11Interpreter15getSessionInputEPKNS_7SessionEPKc", net, session, NULL);
  P output = MNN(P, "3MNN11Interpreter16getSessionOutputEPKNS_7SessionEPKc", net, session, NULL);
  in = MNN(P, "3MNN6Tensor26createHostTensorFromDeviceEPKS0_b", input, 0);
  out = MNN(P, "3MNN6Tensor26createHostTensorFromDeviceEPKS0_b", output, 0);
  if (!in->data || !out->data) fail(path, "open dimensions or unsupported operators");
  fill(in->data, MNN(int, "K3MNN6Tensor4sizeEv", in) / sizeof(float), 1);
  _Bool (*put)() = find("_ZN3MNN6Tensor18copyFromHostTensorEPKS0_"), (*get)() = find("_ZNK3MNN6Tensor16copyToHostTensorEPS0_");
  int (*run)() = find("_ZNK3MNN11Interpreter10runSessionEPNS_7SessionE");
  for (int i = 0; i <= WARM_UPS; i++) {
    if (i == WARM_UPS) RULER_BEGIN();
    int failed = !put(input, in) || run(net, session) || !get(output, out);
    RULER_END();
    if (failed) fail(path, "cannot run");
  }
  *result = out->data;
  return MNN(int, "K3MNN6Tensor4sizeEv", out);
}

int main(int argc, char **argv) {
  if (argc < 3) fail("usage", "peer_driver LIBRARY MODEL [DUMP]");
  if (!(library = dlopen(argv[1], RTLD_NOW))) fail(argv[1], dlerror());
  P result;
  size_t bytes = (dlsym(library, "OrtGetApiBase") ? onnxruntime : dlsym(library, "PyInit__mnncengine") ? mnn : litert)(argv[2], &result);
  FILE *dump = argc > 3 ? fopen(argv[3], "wb") : NULL;
  if (argc > 3 && (!dump || fwrite(result, 1, bytes, dump) != bytes || fclose(dump))) fail(argv[3], "cannot write");
  return 0;
}
