"""A board that has an SSH server and nothing else."""
