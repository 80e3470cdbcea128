"""Operators, each defined once as a tensor expression."""
