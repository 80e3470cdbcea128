/* With the thread pool, the native part of a model's wheel. */

/* The design of the core that runs the caller. Linux answers for the register if AT_HWCAP has HWCAP_CPUID. */
int edgec_core_part(void) {
    unsigned long midr;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
    return (midr >> 24 & 0xff) == 0x41 ? (int)(midr >> 4 & 0xfff) : 0;
}
