#ifndef EDGEC_TRIAL_H
#define EDGEC_TRIAL_H

#include "protocol.h"

typedef struct {
    uint8_t *data[MAX_SLOTS];
    uint64_t sizes[MAX_SLOTS];
} Slots;

/* What the child of a trial shares with the runner. */
typedef struct {
    volatile uint64_t calls; /* when this stands still for the time limit, the child has hung */
    Report report;
    uint64_t addresses[MAX_BUFFERS];
    Sample samples[MAX_SAMPLES];
    uint8_t results[];
} Shared;

/* Runs in the child, whose exit undoes all that it maps, opens and starts. */
_Noreturn void run_trial(const Request *request, const Slots *slots, Shared *shared);

#endif
