/* int call_with(function, arguments, count): calls a function with any number of pointers. */
    .text
    .global call_with
call_with:
    stp x29, x30, [sp, #-16]!
    mov x29, sp
    mov x16, x0
    mov x17, x1
    subs x9, x2, #8
    b.ls 2f
    add x10, x9, #1                 /* the stack stays aligned to 16 */
    and x10, x10, #~1
    sub sp, sp, x10, lsl #3
    add x11, x17, #64
1:  subs x9, x9, #1
    ldr x10, [x11, x9, lsl #3]
    str x10, [sp, x9, lsl #3]
    b.ne 1b
2:  ldp x0, x1, [x17]
    ldp x2, x3, [x17, #16]
    ldp x4, x5, [x17, #32]
    ldp x6, x7, [x17, #48]
    blr x16
    mov sp, x29
    ldp x29, x30, [sp], #16
    ret
