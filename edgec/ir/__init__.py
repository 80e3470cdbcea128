"""The block IR: immutable expressions, statements and programs."""
