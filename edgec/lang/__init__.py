"""The two ways to write a kernel: tensor expressions and the Python dialect."""

from edgec.lang import transcendental as transcendental  # gives every value its `**`
