"""What a program touches, in which order, and whether it is well formed."""
