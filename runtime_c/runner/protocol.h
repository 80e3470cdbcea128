/* The runner's protocol. edgec/devices/protocol.py is the other end.
 *
 * The runner starts by writing MAGIC and a HELLO. From then on it answers each request in order. Every message is a
 * Header and `length` bytes. Numbers are little-endian. After a malformed request the runner sends ERROR and exits. */
#ifndef EDGEC_PROTOCOL_H
#define EDGEC_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#define MAGIC "\0edgec-runner\0"
#define MAX_BYTES (UINT64_C(1) << 32) /* of a blob or a buffer */
enum {
    PROTOCOL_VERSION = 1,
    MAX_REQUEST = 16384,
    MAX_SLOTS = 1024,
    MAX_SEGMENTS = 3,
    MAX_BUFFERS = 512,
    MAX_THREADS = 256,
    MAX_CPUS = 1024,
    MAX_SAMPLES = 255,
    MAX_PATH = 1024,
    MAX_FILE = 4096,
    SEGMENT_ALIGNMENT = 65536,
    NONE = 0xffff, /* as a slot or a CPU */
};

enum Kind {
    PUT = 1, /* a Put, with `size` raw bytes after the message; answered by DONE or ERROR */
    READ,    /* a path and a zero byte; answered by DONE with the start of the file, or by ERROR */
    TRIAL,   /* a Trial, its Segments, Buffers and 16-bit CPUs, and the clock's path; answered by DONE or ERROR */
    HELLO,   /* a Hello and a Cpu for each core */
    DONE,    /* after a trial: a Report, then each result as raw bytes if the ending is RETURNED */
    BUSY,    /* sent each second during a trial, so that either end notices a dead connection */
    ERROR,   /* text */
};
enum Access { EXECUTABLE, READABLE, WRITABLE, RESULT };
enum Ending { KILLED, RETURNED, SIGNALLED, TIMED_OUT, NO_MEMORY, NO_CPU, NO_THREAD, NO_EXECUTE };

typedef struct { uint32_t kind, length; } Header;
typedef struct { uint64_t version, hwcap, hwcap2; } Hello;
typedef struct { uint32_t number, midr; } Cpu;
typedef struct { uint64_t slot, size; } Put; /* size 0 empties the slot */
typedef struct { uint64_t address; uint32_t slot, access; } Segment;
typedef struct { uint64_t size; uint16_t slot, alignment; uint32_t access; } Buffer; /* dirty without a slot */

typedef struct {
    uint64_t entry; /* called once, for the results */
    uint64_t timed; /* then called over and over, if there are samples to take */
    uint64_t limit_ns, warm_up_ns, sample_ns, stack_bytes;
    uint16_t segments, buffers, threads, samples; /* with several threads, the functions take a parallel_for */
    uint16_t fence_at_end, dirt, clock_length, reserved;
} Trial;

typedef struct { uint64_t calls, ns, cycles, khz; } Sample; /* cycles and khz are 0 when unknown */

typedef struct {
    uint32_t ending;
    int32_t status; /* what the entry returned, or the signal */
    uint64_t fault_address, fault_pc;
    uint64_t first_khz; /* after the warm-up */
} Report; /* on the wire, followed by each buffer's address and the Samples */

typedef struct {
    Put put;
    char path[MAX_PATH]; /* the file to read, or a trial's clock */
    Trial trial;
    Segment segments[MAX_SEGMENTS];
    Buffer buffers[MAX_BUFFERS];
    uint16_t cpus[MAX_THREADS];
} Request;

/* Each returns NULL, or what is wrong. `slot_sizes` has MAX_SLOTS entries. */
const char *check_header(Header header);
const char *parse_request(Header header, const uint8_t *payload, const uint64_t *slot_sizes, Request *request);

#endif
