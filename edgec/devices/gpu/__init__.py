"""Runs libraries for a GPU: an emulator of their PTX, or the CUDA driver."""
