"""The Python dialect. A function's text is parsed into a program; the function itself never runs."""
