/* Calls on the host, under a debugger or under QEMU with -semihosting. */
#ifndef EDGEC_SEMIHOSTING_H
#define EDGEC_SEMIHOSTING_H

#include <stdint.h>

enum { SEMIHOSTING_OPEN = 1, SEMIHOSTING_WRITE = 5, SEMIHOSTING_EXIT = 0x18 };

static inline uint64_t semihosting(uint64_t operation, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t block[] = {a, b, c};
    register uint64_t x0 __asm__("x0") = operation;
    register uint64_t *x1 __asm__("x1") = block;
    __asm__ volatile("hlt 0xf000" : "+r"(x0) : "r"(x1) : "memory");
    return x0;
}

static inline void semihosting_exit(int status) {
    enum { APPLICATION_EXIT = 0x20026 };
    semihosting(SEMIHOSTING_EXIT, APPLICATION_EXIT, (uint64_t)status, 0);
}

#endif
