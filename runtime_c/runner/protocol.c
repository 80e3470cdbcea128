/* Checks and unpacks requests. It makes no system call, so that it can be fuzzed on any host. */
#include "protocol.h"

typedef struct {
    const uint8_t *next;
    size_t left;
} Reader;

static int take(Reader *reader, void *into, size_t size) {
    if (size > reader->left) return 0;
    for (size_t i = 0; i < size; i++) ((uint8_t *)into)[i] = *reader->next++;
    reader->left -= size;
    return 1;
}

static const char *take_path(Reader *reader, char *path, size_t length) {
    if (length == 0 || length > MAX_PATH || !take(reader, path, length)) return "a path of a wrong length";
    return path[length - 1] ? "a path with no end" : NULL;
}

static int is_code(const Request *request, const uint64_t *slot_sizes, uint64_t address) {
    const Segment *code = &request->segments[0];
    return code->access == EXECUTABLE && address % 4 == 0 && address - code->address < slot_sizes[code->slot];
}

static const char *check_segments(const Request *request, const uint64_t *slot_sizes) {
    uint64_t end = SEGMENT_ALIGNMENT;
    for (unsigned i = 0; i < request->trial.segments; i++) {
        const Segment *segment = &request->segments[i];
        if (segment->slot >= MAX_SLOTS || !slot_sizes[segment->slot]) return "a segment from an empty slot";
        for (unsigned earlier = 0; earlier < i; earlier++)
            if (request->segments[earlier].slot == segment->slot) return "two segments from one slot";
        if (segment->access > WRITABLE) return "a segment with an unknown access";
        if (segment->address % SEGMENT_ALIGNMENT || segment->address < end || segment->address >> 38)
            return "a segment at a wrong address";
        end = segment->address + slot_sizes[segment->slot];
    }
    int inside = is_code(request, slot_sizes, request->trial.entry) && is_code(request, slot_sizes, request->trial.timed);
    return inside ? NULL : "a function outside the code";
}

static const char *check_buffer(const Request *request, const Buffer *buffer, const uint64_t *slot_sizes) {
    if (buffer->size > MAX_BYTES) return "a buffer that is too large";
    if (!buffer->alignment || buffer->alignment > 4096 || (buffer->alignment & (buffer->alignment - 1)))
        return "a buffer with a wrong alignment";
    if (buffer->access < READABLE || buffer->access > RESULT) return "a buffer with an unknown access";
    if (buffer->slot == NONE) return NULL;
    if (buffer->slot >= MAX_SLOTS || slot_sizes[buffer->slot] != buffer->size) return "a buffer unlike its slot";
    for (unsigned i = 0; i < request->trial.segments; i++)
        if (request->segments[i].slot == buffer->slot) return "a buffer from a segment's slot";
    return NULL;
}

static const char *parse_trial(Reader *reader, const uint64_t *slot_sizes, Request *request) {
    const uint64_t week_ns = UINT64_C(604800000000000);
    Trial *trial = &request->trial;
    if (!take(reader, trial, sizeof *trial)) return "a trial that is cut short";
    if (!trial->segments || trial->segments > MAX_SEGMENTS || trial->buffers > MAX_BUFFERS || !trial->threads ||
        trial->threads > MAX_THREADS || trial->samples > MAX_SAMPLES || trial->stack_bytes > MAX_BYTES)
        return "a trial with a count out of range";
    if (!trial->limit_ns || trial->limit_ns > week_ns || trial->warm_up_ns > week_ns || trial->sample_ns > week_ns)
        return "a trial with a time out of range";
    if (!take(reader, request->segments, trial->segments * sizeof(Segment)) ||
        !take(reader, request->buffers, trial->buffers * sizeof(Buffer)) ||
        !take(reader, request->cpus, trial->threads * sizeof(uint16_t)))
        return "a trial that is cut short";
    const char *problem = take_path(reader, request->path, trial->clock_length);
    if (!problem) problem = check_segments(request, slot_sizes);
    for (unsigned i = 0; !problem && i < trial->buffers; i++)
        problem = check_buffer(request, &request->buffers[i], slot_sizes);
    for (unsigned i = 0; !problem && i < trial->threads; i++)
        if (request->cpus[i] >= MAX_CPUS && request->cpus[i] != NONE) problem = "a CPU out of range";
    return problem;
}

const char *check_header(Header header) {
    if (header.kind < PUT || header.kind > TRIAL) return "an unknown request";
    return header.length > MAX_REQUEST ? "a request that is too long" : NULL;
}

const char *parse_request(Header header, const uint8_t *payload, const uint64_t *slot_sizes, Request *request) {
    Reader reader = {payload, header.length};
    const char *problem = NULL;
    if (header.kind == READ) problem = take_path(&reader, request->path, header.length);
    else if (header.kind == TRIAL) problem = parse_trial(&reader, slot_sizes, request);
    else if (!take(&reader, &request->put, sizeof request->put)) problem = "a blob's header that is cut short";
    else if (request->put.slot >= MAX_SLOTS || request->put.size > MAX_BYTES) problem = "a blob out of range";
    return !problem && reader.left ? "a request with bytes left over" : problem;
}
