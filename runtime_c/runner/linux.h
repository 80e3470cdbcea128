/* The little of AArch64 Linux that the runner uses. It links no libc, so it runs on any userland. */
#ifndef EDGEC_LINUX_H
#define EDGEC_LINUX_H

#include "protocol.h"

enum {
    SYS_openat = 56, SYS_close = 57, SYS_pipe2 = 59, SYS_read = 63, SYS_write = 64, SYS_ppoll = 73,
    SYS_exit_group = 94, SYS_clock_gettime = 113, SYS_sched_setaffinity = 122, SYS_sched_getaffinity = 123,
    SYS_sched_yield = 124, SYS_kill = 129, SYS_sigaltstack = 132, SYS_rt_sigaction = 134, SYS_prctl = 167,
    SYS_getpid = 172, SYS_getppid = 173, SYS_munmap = 215, SYS_mremap = 216, SYS_clone = 220, SYS_mmap = 222,
    SYS_mprotect = 226, SYS_perf_event_open = 241, SYS_wait4 = 260,
};
enum { PROT_NONE, PROT_READ, PROT_WRITE, PROT_EXEC = 4, MAP_SHARED = 1, MAP_PRIVATE, MAP_ANONYMOUS = 32 };
enum { SIGILL = 4, SIGTRAP, SIGBUS = 7, SIGFPE, SIGKILL, SIGSEGV = 11, SIGCHLD = 17 };
enum { EINTR = 4, EAGAIN = 11, POLLIN = 1, POLLOUT = 4, POLLRDHUP = 0x2000 };
#define SECOND UINT64_C(1000000000)

typedef struct { int fd; short events, happened; } Watch;
typedef struct { uint64_t bits[MAX_CPUS / 64]; } CpuSet;

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#define SYS_(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(...) SYS_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
_Noreturn void quit(int status);
uint64_t now_ns(void);
void *map(uint64_t near, uint64_t size, int protection, int sharing); /* NULL on failure */
long watch(Watch *watches, int count, uint64_t timeout_ns);           /* how many are ready */
long read_file(const char *path, char *into, size_t capacity);        /* negative on failure */
int pin(unsigned cpu);                                                /* true on success */

/* In assembly. */
int call_with(uint64_t function, const uint64_t *arguments, uint64_t count); /* reads at least 8 arguments */
long start_thread(void (*function)(uint64_t), uint64_t argument, void *stack_top);

#endif
