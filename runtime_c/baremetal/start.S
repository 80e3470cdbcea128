/* Start-up code for a library on bare metal. From EL3, EL2 or EL1, it runs main() on core 0 at EL1, with FP/SIMD on
 * and the first 4 GB mapped one to one: RAM as Normal memory, which unaligned accesses need, and the rest as Device.
 * A loader that used the data cache must have written the image back to memory, as it would for Linux.
 *
 * A program may define:
 *     void on_exit_status(int status);                              called when main returns
 *     void on_exception(uint64_t esr, uint64_t pc, uint64_t far);
 * Without them, the core waits for ever. */

#define BLOCK_BYTES (1 << 21)
#define NORMAL_BLOCK 0x701                  /* accessed, inner shareable, attribute 0 */
#define DEVICE_BLOCK 0x0060000000000405     /* accessed, never executed, attribute 1 */
#define ATTRIBUTES 0x04ff                   /* 0: write-back; 1: Device-nGnRE */
#define TRANSLATION 0x80803520              /* 32-bit addresses, 4 KB granule, cached walks, no upper half */
#define CONTROL_OFF 0x30d00800              /* the bits of SCTLR_EL1 that must be 1 */
#define CONTROL_ON (CONTROL_OFF | 0x1005)   /* MMU, data cache, instruction cache */
#define EL1_MASKED 0x3c5
#define CPUECTLR_EL1 S3_1_C15_C2_1          /* on the cores below; others use this number for something else */
#define SMPEN (1 << 6)

    .section .text.start, "ax"
    .global _start
_start:
    mrs x0, mpidr_el1
    tst x0, #0xffffff
    b.ne park

    ldr x0, =CONTROL_OFF
    msr sctlr_el1, x0
    adr x1, at_el1
    mov x2, #EL1_MASKED
    mrs x0, CurrentEL
    cmp x0, #(2 << 2)
    b.lo at_el1
    b.eq at_el2

    /* These cores must join their cluster's coherency before any use of a cache or a TLB, even to run alone. Below
     * EL3 the firmware has done it, and may forbid the write. */
    mrs x0, midr_el1
    ldr x3, =0xff00fff0                     /* the implementer and the part */
    and x0, x0, x3
    .irp part, 0xd03, 0xd04, 0xd07, 0xd08, 0xd09 /* Cortex-A53, A35, A57, A72, A73 */
    ldr x3, =(0x41 << 24 | \part << 4)
    cmp x0, x3
    b.eq join_cluster
    .endr
    b leave_el3
join_cluster:
    mrs x0, CPUECTLR_EL1
    orr x0, x0, #SMPEN
    msr CPUECTLR_EL1, x0
    isb
leave_el3:
    msr cptr_el3, xzr
    mov x0, #0x430                          /* EL1 is AArch64, and stays secure, so EL2 has no say */
    msr scr_el3, x0
    msr spsr_el3, x2
    msr elr_el3, x1
    eret
at_el2:
    mov x0, #0x33ff                         /* FP/SIMD does not trap */
    msr cptr_el2, x0
    mov x0, #(1 << 31)                      /* EL1 is AArch64 */
    msr hcr_el2, x0
    msr spsr_el2, x2
    msr elr_el2, x1
    eret

at_el1:
    mov x0, #(3 << 20)
    msr cpacr_el1, x0
    isb
    msr fpcr, xzr                           /* unknown at reset: round to nearest, keep subnormals and NaNs' payloads */
    ldr x0, =vectors
    msr vbar_el1, x0
    ldr x0, =__stack_top
    mov sp, x0

    /* What is written with the MMU off bypasses the caches, where older lines would then hide it or overwrite it. */
    mrs x2, ctr_el0
    ubfx x2, x2, #16, #4
    mov x3, #4
    lsl x2, x3, x2                          /* the shortest line of any data cache */
    adr x0, _start
    neg x3, x2
    and x0, x0, x3
    ldr x1, =__stack_top
evict:
    dc civac, x0
    add x0, x0, x2
    cmp x0, x1
    b.lo evict
    dsb sy
    ic iallu

    ldr x0, =__bss_start
    ldr x1, =__bss_end
1:  stp xzr, xzr, [x0], #16
    cmp x0, x1
    b.lo 1b

    ldr x0, =blocks
    ldr x1, =__ram_start
    and x1, x1, #-BLOCK_BYTES
    ldr x2, =__ram_end
    mov x3, #NORMAL_BLOCK
    ldr x4, =DEVICE_BLOCK
    mov x5, #0
2:  cmp x5, x1
    ccmp x5, x2, #2, hs
    csel x6, x3, x4, lo
    orr x6, x6, x5
    str x6, [x0], #8
    add x5, x5, #BLOCK_BYTES
    tbz x5, #32, 2b

    ldr x0, =gigabytes
    msr ttbr0_el1, x0
    ldr x1, =blocks + 3
    .rept 4
    str x1, [x0], #8
    add x1, x1, #4096
    .endr
    mov x0, #ATTRIBUTES
    msr mair_el1, x0
    ldr x0, =TRANSLATION
    msr tcr_el1, x0
    dsb sy
    tlbi vmalle1
    dsb sy
    isb
    ldr x0, =CONTROL_ON
    msr sctlr_el1, x0
    isb

    bl main
    bl on_exit_status
    .weak on_exit_status, on_exception
on_exit_status:
on_exception:
park:
    wfi
    b park

exception:
    ldr x0, =__stack_top
    mov sp, x0
    mrs x0, esr_el1
    mrs x1, elr_el1
    mrs x2, far_el1
    bl on_exception
    b park
    .ltorg

    .section .text.vectors, "ax"
    .balign 2048
vectors:
    .rept 16
    .balign 128
    b exception
    .endr

    .bss
    .balign 4096
blocks:
    .skip 4 * 4096
gigabytes:
    .skip 4 * 8
