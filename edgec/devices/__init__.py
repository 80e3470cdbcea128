"""Runs and costs a compiled library: in the built-in emulator, under QEMU, or on a board over SSH."""
