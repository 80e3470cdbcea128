"""Language models in GGUF files."""

from edgec.importers.gguf.decoder import load_gguf

__all__ = ["load_gguf"]
