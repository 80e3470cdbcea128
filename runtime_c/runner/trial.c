/* One trial: maps the code and fenced buffers, makes the call, then times it. */
#include "trial.h"

#include "linux.h"

enum { FENCE = SEGMENT_ALIGNMENT, SPARE_STACK = 4 * SEGMENT_ALIGNMENT };

static const Request *request;
static const Slots *slots;
static Shared *shared;
static uint64_t arguments[MAX_BUFFERS + 2], argument_count;
extern uint64_t page_bytes;

static _Noreturn void end(enum Ending ending) {
    shared->report.ending = ending;
    quit(0);
}

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

static uint8_t *fenced(uint64_t size) {
    uint8_t *base = map(0, size + 2 * FENCE, PROT_NONE, MAP_PRIVATE);
    if (!base || (size && SYS(SYS_mprotect, base + FENCE, size, PROT_READ | PROT_WRITE))) end(NO_MEMORY);
    return base + FENCE;
}

static void on_signal(int number, const uint64_t *info, const uint64_t *context) {
    enum { SI_ADDR = 2, UC_PC = 55 }; /* in words */
    shared->report.status = number;
    shared->report.fault_address = info[SI_ADDR];
    shared->report.fault_pc = context[UC_PC];
    end(SIGNALLED);
}

static void catch_faults(void) {
    enum { SA_SIGINFO = 4, SA_ONSTACK = 0x08000000 };
    static const int faults[] = {SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV};
    uint64_t stack[] = {(uint64_t)fenced(SPARE_STACK), 0, SPARE_STACK};
    uint64_t action[] = {(uint64_t)on_signal, SA_SIGINFO | SA_ONSTACK, 0, 0};
    SYS(SYS_sigaltstack, stack);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) SYS(SYS_rt_sigaction, faults[i], action, NULL, 8);
}

static void flush_instructions(uint64_t start, uint64_t size) {
    enum { LINE = 16 }; /* no core has a shorter one, and big and little cores may differ */
    for (uint64_t at = start; at < start + size; at += LINE) __asm__ volatile("dc cvau, %0" ::"r"(at) : "memory");
    __asm__ volatile("dsb ish" ::: "memory");
    for (uint64_t at = start; at < start + size; at += LINE) __asm__ volatile("ic ivau, %0" ::"r"(at) : "memory");
    __asm__ volatile("dsb ish\nisb" ::: "memory");
}

/* Moves the child's view of the slot, so that weights are never copied. */
static void place_segment(const Segment *segment) {
    enum { MREMAP_TO = 3 };
    static const int protections[] = {PROT_READ | PROT_EXEC, PROT_READ, PROT_READ | PROT_WRITE};
    uint64_t address = segment->address, size = round_up(slots->sizes[segment->slot], page_bytes);
    if ((uint64_t)map(address, size, PROT_NONE, MAP_PRIVATE) != address ||
        (uint64_t)SYS(SYS_mremap, slots->data[segment->slot], size, size, MREMAP_TO, address) != address)
        end(NO_MEMORY);
    if (SYS(SYS_mprotect, address, size, protections[segment->access])) end(NO_EXECUTE);
    if (segment->access == EXECUTABLE) flush_instructions(address, slots->sizes[segment->slot]);
}

static void fill(unsigned index) {
    const Buffer *buffer = &request->buffers[index];
    if (buffer->slot != NONE) memcpy((void *)arguments[index], slots->data[buffer->slot], buffer->size);
}

static void place_buffer(unsigned index) {
    const Buffer *buffer = &request->buffers[index];
    uint64_t size = round_up(buffer->size, buffer->alignment), span = round_up(size, page_bytes);
    uint8_t *base = memset(fenced(span), request->trial.dirt, span);
    shared->addresses[index] = arguments[index] = (uint64_t)base + (request->trial.fence_at_end ? span - size : 0);
    fill(index);
    if (buffer->access == READABLE) SYS(SYS_mprotect, base, span, PROT_READ);
}

/* Thread i runs task i. The threads spin, as a trial is short and has its cores to itself. */
static struct {
    void (*task)(void *, int);
    void *argument;
    int count;
    uint64_t round;
    _Alignas(64) uint64_t finished;
} team;

static void await(const uint64_t *counter, uint64_t value) {
    for (unsigned spins = 1; __atomic_load_n(counter, __ATOMIC_ACQUIRE) != value; spins++)
        if (spins % 4096 == 0) SYS(SYS_sched_yield);
}

static void work(uint64_t index) {
    if (!pin(request->cpus[index])) end(NO_CPU);
    for (uint64_t round = 1;; round++) {
        await(&team.round, round);
        if ((int)index < team.count) team.task(team.argument, (int)index);
        __atomic_fetch_add(&team.finished, 1, __ATOMIC_RELEASE);
    }
}

static void parallel_for(void *pool, void (*task)(void *, int), void *argument, int count) {
    (void)pool;
    if (count > request->trial.threads) __builtin_trap();
    team.task = task, team.argument = argument, team.count = count;
    uint64_t round = __atomic_add_fetch(&team.round, 1, __ATOMIC_RELEASE);
    if (count > 0) task(argument, 0);
    await(&team.finished, round * (request->trial.threads - 1u));
}

static void start_team(void) {
    uint64_t stack = round_up(request->trial.stack_bytes, FENCE) + SPARE_STACK;
    for (unsigned index = 1; index < request->trial.threads; index++)
        if (start_thread(work, index, fenced(stack) + stack) < 0) end(NO_THREAD);
    arguments[argument_count] = (uint64_t)parallel_for;
    argument_count += 2;
}

static long open_cycle_counter(void) {
    /* The first version of perf_event_attr: PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, user mode only. */
    enum { SIZE = 64, FLAGS = 5, EXCLUDE_KERNEL = 1 << 5, EXCLUDE_HV = 1 << 6 };
    uint64_t attributes[SIZE / 8] = {[0] = (uint64_t)SIZE << 32, [FLAGS] = EXCLUDE_KERNEL | EXCLUDE_HV};
    /* Big and little cores have different PMUs. Asked for any CPU, Linux takes the first, which counts only its own. */
    return SYS(SYS_perf_event_open, attributes, 0, request->cpus[0] == NONE ? -1 : request->cpus[0], -1);
}

static uint64_t read_cycles(long counter) {
    uint64_t cycles = 0;
    if (counter >= 0) SYS(SYS_read, counter, &cycles, sizeof cycles);
    return cycles;
}

static uint64_t read_khz(void) {
    char text[16];
    long length = read_file(request->path, text, sizeof text);
    uint64_t khz = 0;
    for (long i = 0; i < length && text[i] >= '0' && text[i] <= '9'; i++) khz = khz * 10 + (uint64_t)(text[i] - '0');
    return khz;
}

/* Calls in growing batches, so that reading the clock costs a short kernel next to nothing. */
static Sample repeat_for(uint64_t ns, long counter) {
    uint64_t calls = 0, elapsed, cycles = read_cycles(counter), start = now_ns();
    for (uint64_t batch = 1;;) {
        for (uint64_t i = 0; i < batch; i++, shared->calls++) call_with(request->trial.timed, arguments, argument_count);
        calls += batch;
        elapsed = now_ns() - start;
        if (elapsed >= ns) break;
        batch = (ns - elapsed) / (elapsed / calls + 1) + 1;
        if (batch > 8 * calls) batch = 8 * calls;
    }
    cycles = read_cycles(counter) - cycles;
    return (Sample){calls, elapsed, cycles, read_khz()};
}

static void take_samples(void) {
    const Trial *trial = &request->trial;
    long counter = open_cycle_counter();
    shared->report.first_khz = repeat_for(trial->warm_up_ns, counter).khz;
    for (unsigned sample = 0; sample < trial->samples; sample++) {
        for (unsigned i = 0; i < trial->buffers; i++)
            if (request->buffers[i].access != READABLE) fill(i);
        shared->samples[sample] = repeat_for(trial->sample_ns, counter);
    }
}

_Noreturn void run_trial(const Request *given_request, const Slots *given_slots, Shared *given_shared) {
    request = given_request, slots = given_slots, shared = given_shared;
    const Trial *trial = &request->trial;
    for (unsigned i = 0; i < trial->segments; i++) place_segment(&request->segments[i]);
    catch_faults();
    for (; argument_count < trial->buffers; argument_count++) place_buffer((unsigned)argument_count);
    if (trial->threads > 1) start_team();
    if (!pin(request->cpus[0])) end(NO_CPU);

    shared->calls++;
    shared->report.status = call_with(trial->entry, arguments, argument_count);
    shared->calls++;
    uint8_t *result = shared->results;
    for (unsigned i = 0; i < trial->buffers; i++) {
        if (request->buffers[i].access != RESULT) continue;
        memcpy(result, (const void *)arguments[i], request->buffers[i].size);
        result += request->buffers[i].size;
    }
    if (trial->samples && shared->report.status == 0) take_samples();
    end(RETURNED);
}
