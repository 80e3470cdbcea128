/* The layout that start.S expects. A board's script, given first, defines the region RAM. */
ENTRY(_start)

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.*) } > RAM
    .rodata : ALIGN(4096) { *(.rodata .rodata.*) } > RAM
    .data : ALIGN(4096) { *(.data .data.*) } > RAM
    .bss (NOLOAD) : ALIGN(4096) {
        __bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(16);
        __bss_end = .;
        . += 1M;
        __stack_top = .;
    } > RAM
    /DISCARD/ : { *(.eh_frame .note .note.*) }
}

__ram_start = ORIGIN(RAM);
__ram_end = ORIGIN(RAM) + LENGTH(RAM);
