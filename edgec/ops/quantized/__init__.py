"""Quantised arithmetic. TFLite's gives the bytes of LiteRT's reference kernels; ONNX's follows its specification."""
