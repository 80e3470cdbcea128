"""ONNX files to the graph. `operators/` holds a translation for each kind of node; the rest reads the file."""

from edgec.importers.onnx.model import load_onnx

__all__ = ["load_onnx"]
