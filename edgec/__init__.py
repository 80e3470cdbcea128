"""edgec: a tensor compiler for Arm edge devices."""
