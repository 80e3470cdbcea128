"""Lowers programs whose loops are bound to a GPU's threads, and writes the host code that launches them."""
