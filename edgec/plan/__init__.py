"""For one core: a graph's kernels, their schedules, and the memory between them."""
