/* QEMU's virt machine, with up to 3 GB. Its device tree takes the first megabyte. */
MEMORY { RAM : ORIGIN = 0x40200000, LENGTH = 0xbfe00000 }
uart = 0x09000000;
