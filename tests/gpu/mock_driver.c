/* Prints each call of the CUDA driver as a line. With an argument N, the Nth call fails. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

static int calls, failing;
#define LOG(...) (printf(__VA_ARGS__), puts(""), ++calls == failing ? 700 : 0)
#define AT(pointer) ((unsigned long)(pointer))

static void hex(const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) printf("%02x", ((const unsigned char *)bytes)[i]);
}

int cuModuleLoadData(void **module, const void *image) {
    printf("load ");
    hex(image, strlen(image));
    int status = LOG(" ");
    if (!status) *module = (void *)image;
    return status;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    char heading[200];
    snprintf(heading, sizeof heading, ".entry %s(", name);
    *function = strstr(module, heading) + strlen(".entry ");
    return LOG("function %s", name);
}

int cuModuleUnload(void *module) { return LOG("unload %d", module != NULL); }

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t count, void *stream) {
    printf("copy %lu %lu ", AT(stream), AT(to));
    hex(from, count);
    return LOG(" ");
}

int cuMemsetD32Async(uint64_t to, unsigned value, size_t count, void *stream) {
    return LOG("set %lu %lu %u %zu", AT(stream), AT(to), value, count);
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    const char *name = function, *end = strchr(name, ')');
    if (shared || extra) abort();
    printf("launch %lu %.*s %u %u %u %u %u %u", AT(stream), (int)strcspn(name, "("), name, gx, gy, gz, bx, by, bz);
    for (const char *at = name; (at = strstr(at + 1, ".param")) && at < end;) printf(" %lu", *(unsigned long *)*parameters++);
    return LOG(" ");
}

int cuStreamBeginCapture_v2(void *stream, int mode) { return LOG("begin %lu %d", AT(stream), mode); }

int cuStreamEndCapture(void *stream, void **graph) {
    *graph = (void *)5;
    return LOG("end %lu", AT(stream));
}

int cuGraphInstantiateWithFlags(void **runnable, void *graph, unsigned long long flags) {
    *runnable = (void *)6;
    return LOG("instantiate %lu %llu", AT(graph), flags);
}

int cuGraphDestroy(void *graph) { return LOG("destroy %lu", AT(graph)); }

/* Takes N, and then the device addresses of the constants, the input, the output and the workspace. */
int main(int count, char **words) {
    void *at[4], *stream = (void *)77, *graph = NULL;
    net_context context;
    if (count != 6) return 2;
    failing = atoi(words[1]);
    for (int i = 0; i < 4; i++) at[i] = (void *)atol(words[2 + i]);
    memset(&context, 0xff, sizeof context);
    int status = net_load(&context, at[0], stream);
#if NET_STATE_BYTES
    if (!status) status = net_reset((void *)4096, stream);
    if (!status) status = net_graph(at[1], at[2], at[3], (void *)4096, &context, stream, &graph);
#else
    if (!status) status = net_graph(at[1], at[2], at[3], &context, stream, &graph);
#endif
    int unloaded = net_unload(&context);
    printf("status %d %lu\n", status ? status : unloaded, AT(graph));
    return 0;
}
