/* Calls a library named "net" twice on fixed pseudo-random data, and marks the second call.
 * PORT_BYTES, PORT_FILLS and PORT_ARGUMENTS come from the command line. With PARALLEL defined, each task is a region
 * of its own, so is the code between two loops, and the number of tasks in each loop is printed. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"
#include "ruler.h"

static const size_t port_bytes[] = {PORT_BYTES};
static const enum fill { ZEROS, BYTES, FLOATS } port_fills[] = {PORT_FILLS};
enum { PORTS = sizeof port_bytes / sizeof *port_bytes, PAGE = 4096 };

static void *pages(size_t bytes) { return aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE); }

static void *filled(size_t bytes, enum fill fill) {
  static uint32_t seed = 1;
  void *data = pages(bytes);
  for (size_t i = 0; i < (fill == FLOATS ? bytes / sizeof(float) : bytes); i++) {
    int8_t value = (int8_t)((seed = seed * 1664525 + 1013904223) >> 24);
    if (fill == FLOATS) ((float *)data)[i] = value / 128.0f;
    else ((int8_t *)data)[i] = fill == BYTES ? value : 0;
  }
  return data;
}

#if NET_STATE_BYTES > 0
#define MEMORY workspace, state
#else
#define MEMORY workspace
#endif

#ifdef PARALLEL
#define WORKSPACE_BYTES NET_PARALLEL_WORKSPACE_BYTES
#define RUN() net_run_parallel(PORT_ARGUMENTS, MEMORY, in_turn, &measured)
static void in_turn(void *pool, void (*task)(void *, int), void *arg, int count) {
  int measured = *(int *)pool;
  RULER_END();
  if (measured) printf("%d\n", count);
  for (int index = 0; index < count; index++) {
    if (measured) RULER_BEGIN();
    task(arg, index);
    RULER_END();
  }
  if (measured) RULER_BEGIN();
}
#else
#define WORKSPACE_BYTES NET_WORKSPACE_BYTES
#define RUN() net_run(PORT_ARGUMENTS, MEMORY)
#endif

int main(void) {
  void *port[PORTS], *workspace = pages(WORKSPACE_BYTES);
  for (int index = 0; index < PORTS; index++) port[index] = filled(port_bytes[index], port_fills[index]);
#if NET_STATE_BYTES > 0
  void *state = pages(NET_STATE_BYTES);
  net_reset(state);
#endif
  int status = 0;
  for (int measured = 0; measured < 2; measured++) {
    if (measured) RULER_BEGIN();
    status |= RUN();
    RULER_END();
  }
  return status;
}
