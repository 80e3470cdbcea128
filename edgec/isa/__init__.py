"""Instruction sets: their registers, their CPU features, and how the vector IR is printed and selected for each."""
