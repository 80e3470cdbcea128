"""Runs a model natively on this machine, in its format's own runtime: ONNX Runtime or LiteRT."""
