"""Estimates cycles from the instructions that the emulator executes and the costs in `targets/`."""
