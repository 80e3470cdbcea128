/* The Raspberry Pi 3, below the GPU's share of memory. */
MEMORY { RAM : ORIGIN = 0x80000, LENGTH = 0x3af80000 }
uart = 0x3f201000;
