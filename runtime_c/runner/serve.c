/* The runner: answers requests on standard input until that ends. It opens no port and writes no file. */
#include "linux.h"
#include "trial.h"

/* A pulled cable ends no stream. The host simply starts another runner if it was only quiet. */
#define IDLE_NS (600 * SECOND)

uint64_t page_bytes;
static Slots slots;
static Request request;

static void transfer(long call, int fd, void *data, uint64_t size) {
    while (size) {
        Watch ready = {fd, call == SYS_read ? POLLIN : POLLOUT, 0};
        if (watch(&ready, 1, IDLE_NS) <= 0) quit(0);
        long moved = SYS(call, fd, data, size);
        if (moved == -EINTR || moved == -EAGAIN) continue;
        if (moved <= 0) quit(0);
        data = (uint8_t *)data + moved;
        size -= (uint64_t)moved;
    }
}

static void receive(void *data, uint64_t size) { transfer(SYS_read, 0, data, size); }

/* Gathers small pieces, so that a reply leaves as one packet. */
static uint8_t outbox[32768];
static uint64_t outbox_size;

static void flush(void) {
    transfer(SYS_write, 1, outbox, outbox_size);
    outbox_size = 0;
}

static void send(const void *data, uint64_t size) {
    if (outbox_size + size > sizeof outbox) {
        flush();
        transfer(SYS_write, 1, (void *)data, size);
    } else {
        memcpy(outbox + outbox_size, data, size);
        outbox_size += size;
    }
}

static void begin(enum Kind kind, uint64_t length) { send(&(Header){kind, (uint32_t)length}, sizeof(Header)); }

static void refuse(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    begin(ERROR, length);
    send(text, length);
}

static void greet(Hello hello) {
    enum { HWCAP_CPUID = 1 << 11 };
    static Cpu cpus[MAX_CPUS];
    unsigned count = 0;
    CpuSet allowed = {{0}};
    SYS(SYS_sched_getaffinity, 0, sizeof allowed, &allowed);
    for (unsigned cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!(allowed.bits[cpu / 64] >> cpu % 64 & 1) || !pin(cpu)) continue;
        uint64_t midr = 0;
        if (hello.hwcap & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
        cpus[count++] = (Cpu){cpu, (uint32_t)midr};
    }
    SYS(SYS_sched_setaffinity, 0, sizeof allowed, &allowed);
    send(MAGIC, sizeof MAGIC - 1);
    begin(HELLO, sizeof hello + count * sizeof *cpus);
    send(&hello, sizeof hello);
    send(cpus, count * sizeof *cpus);
}

static void put(uint64_t slot, uint64_t size) {
    if (slots.sizes[slot]) SYS(SYS_munmap, slots.data[slot], slots.sizes[slot]);
    /* Old addresses are asked for again, here and for trials, as QEMU keeps a record of every page it has mapped. */
    if (size) slots.data[slot] = map((uint64_t)slots.data[slot], size, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    slots.sizes[slot] = size;
    if (size && !slots.data[slot]) {
        refuse("no memory for the library and its inputs");
        flush();
        quit(1);
    }
    receive(slots.data[slot], size);
    begin(DONE, 0);
}

static void send_file(void) {
    static char text[MAX_FILE];
    long size = read_file(request.path, text, sizeof text);
    if (size < 0) {
        refuse("cannot read the file");
    } else {
        begin(DONE, (uint64_t)size);
        send(text, (uint64_t)size);
    }
}

/* Waits until the child exits, which closes `lifeline`, or hangs, or the connection ends. */
static void supervise(long child, int lifeline, Shared *shared) {
    uint64_t limit = request.trial.limit_ns, calls = 0, progressed = now_ns(), spoke = progressed;
    Watch watches[] = {{lifeline, POLLIN, 0}, {0, POLLRDHUP, 0}};
    int hung = 0, status = 0;
    while (!hung && watch(watches, 2, limit < 2 * SECOND ? limit / 8 : SECOND / 4) == 0) {
        uint64_t now = now_ns();
        if (shared->calls != calls) calls = shared->calls, progressed = now;
        hung = calls && now - progressed > limit;
        if (now - spoke >= SECOND) {
            begin(BUSY, 0);
            flush();
            spoke = now;
        }
    }
    if (!watches[0].happened) SYS(SYS_kill, child, SIGKILL);
    while (SYS(SYS_wait4, child, &status) == -EINTR) {}
    if (watches[1].happened) quit(0);
    if (shared->report.ending != KILLED) return;
    shared->report.ending = hung ? TIMED_OUT : KILLED;
    shared->report.status = status & 127;
}

static void trial(void) {
    enum { PR_SET_PDEATHSIG = 1 };
    uint64_t results = 0;
    for (unsigned i = 0; i < request.trial.buffers; i++)
        if (request.buffers[i].access == RESULT) results += request.buffers[i].size;
    static Shared *shared;
    shared = map((uint64_t)shared, sizeof *shared + results, PROT_READ | PROT_WRITE, MAP_SHARED);
    int lifeline[2] = {-1, -1};
    long runner = SYS(SYS_getpid), child = -1;
    if (shared && SYS(SYS_pipe2, lifeline) == 0) child = SYS(SYS_clone, SIGCHLD);
    if (child == 0) {
        SYS(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
        if (SYS(SYS_getppid) != runner) quit(0);
        SYS(SYS_close, 0), SYS(SYS_close, 1);
        run_trial(&request, &slots, shared);
    }
    SYS(SYS_close, lifeline[1]);
    if (child < 0) {
        refuse("no memory or no process for a trial");
    } else {
        supervise(child, lifeline[0], shared);
        uint64_t addresses = request.trial.buffers * sizeof(uint64_t), samples = request.trial.samples * sizeof(Sample);
        begin(DONE, sizeof(Report) + addresses + samples);
        send(&shared->report, sizeof(Report));
        send(shared->addresses, addresses);
        send(shared->samples, samples);
        if (shared->report.ending == RETURNED) send(shared->results, results);
    }
    SYS(SYS_close, lifeline[0]);
    if (shared) SYS(SYS_munmap, shared, sizeof *shared + results);
}

static Hello read_auxiliary_vector(const uint64_t *stack) {
    enum { AT_PAGESZ = 6, AT_HWCAP = 16, AT_HWCAP2 = 26 };
    Hello hello = {PROTOCOL_VERSION, 0, 0};
    const uint64_t *entry = stack + stack[0] + 2;
    while (*entry++) {} /* the environment */
    for (; entry[0]; entry += 2) {
        if (entry[0] == AT_PAGESZ) page_bytes = entry[1];
        if (entry[0] == AT_HWCAP) hello.hwcap = entry[1];
        if (entry[0] == AT_HWCAP2) hello.hwcap2 = entry[1];
    }
    return hello;
}

_Noreturn void serve(const uint64_t *stack) {
    static uint8_t payload[MAX_REQUEST];
    greet(read_auxiliary_vector(stack));
    for (;;) {
        flush();
        Header header;
        receive(&header, sizeof header);
        const char *problem = check_header(header);
        if (!problem) {
            receive(payload, header.length);
            problem = parse_request(header, payload, slots.sizes, &request);
        }
        if (problem) {
            refuse(problem);
            flush();
            quit(1);
        }
        if (header.kind == PUT) put(request.put.slot, request.put.size);
        else if (header.kind == READ) send_file();
        else trial();
    }
}
