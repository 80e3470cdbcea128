    .text
    .global _start
_start:
    mov x0, sp
    bl serve

/* long start_thread(function, argument, stack_top): the function never returns. */
    .global start_thread
start_thread:
    stp x0, x1, [x2, #-16]!
    mov x1, x2
    mov x0, #0x0f00                 /* CLONE_VM, FS, FILES and SIGHAND */
    movk x0, #0x5, lsl #16          /* CLONE_THREAD and SYSVSEM */
    mov x8, #220
    svc 0
    cbz x0, 1f
    ret
1:  ldp x1, x0, [sp], #16
    blr x1
