"""Quantises a float model within a limit on its error, and compares two models on the same data."""
