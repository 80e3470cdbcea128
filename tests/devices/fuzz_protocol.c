/* Feeds the runner's parser mutations of sound requests, and checks all that the runner relies on in those it accepts.
 * Usage: fuzz_protocol SEED CASES. Build it with sanitizers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

static uint64_t state, slot_sizes[MAX_SLOTS];
static uint8_t message[2 * MAX_REQUEST];
static uint32_t length;

static uint64_t below(uint64_t limit) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state % limit;
}

static void append(const void *data, size_t size) {
    memcpy(message + length, data, size);
    length += (uint32_t)size;
}

static uint16_t some(unsigned most) { return (uint16_t)(below(50) ? below(4) : most - below(2)); }

static void append_path(size_t size) {
    memset(message + length, 'p', size);
    length += (uint32_t)size;
    message[length - 1] = 0;
}

static void make_sound(uint32_t kind) {
    length = 0;
    if (kind == PUT) append(&(Put){below(MAX_SLOTS), below(MAX_BYTES)}, sizeof(Put));
    if (kind == READ) append_path(1u + some(MAX_PATH - 1));
    if (kind != TRIAL) return;
    Trial trial = {.entry = 1 << 20, .timed = (1 << 20) + 4, .limit_ns = 1000, .segments = 1 + below(MAX_SEGMENTS),
                   .buffers = some(MAX_BUFFERS), .threads = 1 + some(MAX_THREADS - 1), .samples = some(MAX_SAMPLES),
                   .clock_length = 1 + some(MAX_PATH - 1)};
    append(&trial, sizeof trial);
    for (uint32_t i = 0; i < trial.segments; i++) append(&(Segment){(i + 1) << 20, i, i}, sizeof(Segment));
    for (unsigned i = 0; i < trial.buffers; i++) {
        uint16_t slot = MAX_SEGMENTS + below(MAX_SLOTS - MAX_SEGMENTS);
        append(&(Buffer){slot_sizes[slot], below(2) ? slot : NONE, 1 << below(7), 1 + below(3)}, sizeof(Buffer));
    }
    for (unsigned i = 0; i < trial.threads; i++) append(&(uint16_t){below(MAX_CPUS)}, sizeof(uint16_t));
    append_path(trial.clock_length);
}

static void mutate(Header *header) {
    static const uint64_t edges[] = {0, 1, MAX_SEGMENTS, MAX_SAMPLES, MAX_THREADS, MAX_BUFFERS, MAX_SLOTS, NONE, MAX_BYTES};
    uint64_t edge = edges[below(sizeof edges / sizeof *edges)] + below(3) - 1, at = below(header->length % sizeof message + 1);
    switch (below(8)) {
    case 0: header->length = (uint32_t)(below(2) ? at : below(2) ? header->length + below(32) : edge); break;
    case 1: header->kind = (uint32_t)below(ERROR + 2); break;
    case 2: case 3: message[at % MAX_REQUEST] ^= (uint8_t)(1 << below(8)); break;
    case 4: message[at % MAX_REQUEST] = (uint8_t)below(256); break;
    default: memcpy(message + (at % MAX_REQUEST & ~1u), &edge, (size_t)2 << below(3));
    }
}

static void check_accepted(Header header, const Request *request) {
    const Trial *trial = &request->trial;
    if (header.kind == PUT) assert(request->put.slot < MAX_SLOTS && request->put.size <= MAX_BYTES);
    else assert(memchr(request->path, 0, MAX_PATH));
    if (header.kind != TRIAL) return;
    assert(trial->segments - 1u < MAX_SEGMENTS && trial->threads - 1u < MAX_THREADS);
    assert(trial->buffers <= MAX_BUFFERS && trial->samples <= MAX_SAMPLES && trial->limit_ns);
    for (unsigned i = 0; i < trial->segments; i++) {
        const Segment *segment = &request->segments[i];
        assert(segment->slot < MAX_SLOTS && slot_sizes[segment->slot] && segment->access <= WRITABLE);
        assert(!i || segment->address >= segment[-1].address + slot_sizes[segment[-1].slot]);
    }
    assert(trial->entry - request->segments[0].address < slot_sizes[request->segments[0].slot]);
    for (unsigned i = 0; i < trial->buffers; i++) {
        const Buffer *buffer = &request->buffers[i];
        assert(buffer->alignment && buffer->size <= MAX_BYTES);
        assert(buffer->slot == NONE || (buffer->slot < MAX_SLOTS && slot_sizes[buffer->slot] == buffer->size));
    }
    for (unsigned i = 0; i < trial->threads; i++) assert(request->cpus[i] < MAX_CPUS || request->cpus[i] == NONE);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    state = strtoull(argv[1], NULL, 10) * 2654435761u + 1;
    long cases = atol(argv[2]), accepted = 0;
    Request *request = malloc(sizeof *request);
    for (int slot = 0; slot < MAX_SLOTS; slot++) slot_sizes[slot] = slot < MAX_SEGMENTS || below(4) ? 8 + below(9999) : 0;
    for (long i = 0; i < cases; i++) {
        Header header = {below(4) ? TRIAL : PUT + below(2), 0};
        make_sound(header.kind);
        header.length = length;
        uint64_t mutations = below(4);
        for (uint64_t m = 0; m < mutations; m++) mutate(&header);
        if (check_header(header)) continue;
        uint8_t *exact = malloc(header.length ? header.length : 1); /* so that a read past its end is seen */
        memcpy(exact, message, header.length);
        const char *problem = parse_request(header, exact, slot_sizes, request);
        assert(mutations || !problem);
        if (!problem) check_accepted(header, request), accepted++;
        free(exact);
    }
    free(request);
    printf("%ld %ld\n", cases, accepted);
}
