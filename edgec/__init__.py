"""edgec: a tensor compiler for Arm edge devices."""

__version__ = "0.1.0"
