#include "linux.h"

typedef uint64_t __attribute__((aligned(1), may_alias)) Word;
typedef struct { uint64_t seconds, ns; } Time;

void *memcpy(void *to, const void *from, size_t size) {
    size_t i = 0;
    for (; i + 8 <= size; i += 8) *(Word *)((char *)to + i) = *(const Word *)((const char *)from + i);
    for (; i < size; i++) ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    size_t i = 0;
    for (; i + 8 <= size; i += 8) *(Word *)((char *)to + i) = (uint8_t)byte * UINT64_C(0x0101010101010101);
    for (; i < size; i++) ((char *)to)[i] = (char)byte;
    return to;
}

_Noreturn void quit(int status) {
    for (;;) SYS(SYS_exit_group, status);
}

uint64_t now_ns(void) {
    enum { CLOCK_MONOTONIC_RAW = 4 };
    Time time = {0, 0};
    SYS(SYS_clock_gettime, CLOCK_MONOTONIC_RAW, &time);
    return time.seconds * SECOND + time.ns;
}

void *map(uint64_t near, uint64_t size, int protection, int sharing) {
    long address = SYS(SYS_mmap, near, size, protection, sharing | MAP_ANONYMOUS, -1);
    return address < 0 ? NULL : (void *)address;
}

long watch(Watch *watches, int count, uint64_t timeout_ns) {
    Time timeout = {timeout_ns / SECOND, timeout_ns % SECOND};
    long ready;
    while ((ready = SYS(SYS_ppoll, watches, count, &timeout, NULL, 8)) == -EINTR) {}
    return ready;
}

long read_file(const char *path, char *into, size_t capacity) {
    enum { AT_FDCWD = -100, O_NONBLOCK = 04000 };
    long file = SYS(SYS_openat, AT_FDCWD, path, O_NONBLOCK);
    if (file < 0) return file;
    long size = SYS(SYS_read, file, into, capacity);
    SYS(SYS_close, file);
    return size;
}

int pin(unsigned cpu) {
    if (cpu == NONE) return 1;
    CpuSet set = {{0}};
    set.bits[cpu / 64] = UINT64_C(1) << cpu % 64;
    return SYS(SYS_sched_setaffinity, 0, sizeof set, &set) == 0;
}
