"""Typed instructions on scalars and vectors, in structured loops and branches."""
