"""Estimates the cycles of any AArch64 Linux program, so that edgec and its peers are measured alike."""
