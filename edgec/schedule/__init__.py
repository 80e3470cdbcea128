"""Schedules: checked rewrites of a program, recorded in a trace."""
