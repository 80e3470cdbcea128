/* The runner's counterpart on bare metal: makes the one call that edgec/devices/bare_metal.py has laid out in RAM,
 * and writes the ending and the buffers to the host's file `out`. */
#include "../baremetal/semihosting.h"

typedef struct {
    uint64_t function, memory, memory_bytes, parallel, count;
    uint64_t arguments[]; /* when parallel, the last two are for the parallel_for and its pool */
} Call;

#define CALL ((Call *)0x48000000)

int call_with(uint64_t function, const uint64_t *arguments, uint64_t count);

static void finish(uint64_t status, uint64_t esr, uint64_t pc, uint64_t far) {
    enum { WRITE_BINARY = 5 };
    uint64_t ending[] = {status, esr, pc, far}, file = semihosting(SEMIHOSTING_OPEN, (uint64_t) "out", WRITE_BINARY, 3);
    semihosting(SEMIHOSTING_WRITE, file, (uint64_t)ending, sizeof ending);
    semihosting(SEMIHOSTING_WRITE, file, CALL->memory, CALL->memory_bytes);
    semihosting_exit(0);
}

void on_exception(uint64_t esr, uint64_t pc, uint64_t far) { finish(0, esr, pc, far); }

static void parallel_for(void *pool, void (*task)(void *, int), void *argument, int count) {
    (void)pool;
    for (int index = 0; index < count; index++) task(argument, index);
}

int main(void) {
    if (CALL->parallel) CALL->arguments[CALL->count - 2] = (uint64_t)parallel_for;
    finish((uint64_t)call_with(CALL->function, CALL->arguments, CALL->count), 0, 0, 0);
    return 0;
}
