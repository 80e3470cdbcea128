"""Turns a compiled `Binary` into the files that a firmware build takes."""
