"""Searches for fast schedules, and measures them."""
