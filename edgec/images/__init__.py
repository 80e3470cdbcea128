"""Pictures as a model's input: how they are fitted and normalised, and the kernel that converts a camera's frame."""
