"""The largest model that edgec reads. Importers check these before they allocate."""

from __future__ import annotations

from edgec.errors import ModelError

MAX_FILE_BYTES = 2 << 30
MAX_GGUF_BYTES = 3 << 30  # code reaches its constants within 4 GiB
MAX_NODES = 100_000
MAX_NESTING = 32


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has {count:,} operators, and the limit is {MAX_NODES:,}. Split it.")
