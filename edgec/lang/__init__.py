"""The two ways to write a kernel: tensor expressions and the Python dialect."""
