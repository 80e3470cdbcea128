"""Lowers scheduled programs to LLVM IR, compiles that in worker processes, and links the library."""
