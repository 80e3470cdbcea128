"""Sketch rules, and the decisions that they take from a core's description when there is no record."""
