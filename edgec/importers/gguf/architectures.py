"""How each family of decoders differs from the plainest one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from edgec.importers.gguf.file import File


@dataclass(frozen=True)
class Architecture:
    """Biases, and norms of heads and of a branch's result, are used wherever the file has them."""

    interleaved: bool = False  # whether positions turn neighbouring elements, rather than the two halves of a head
    activation: str = "silu"
    embedding_scale: float = 1
    query_depth: float = 0  # scores are divided by its root, if not by that of a head's size
    window: int = 0  # the positions that a local layer sees
    period: int = 1  # every so many layers, one sees all positions
    local_base: float = 0  # of a local layer's frequencies


def _gemma3(file: File) -> Architecture:
    width, is_largest = file.setting("embedding_length", int), file.setting("block_count", int) == 62
    return Architecture(
        activation="gelu_tanh",
        embedding_scale=math.sqrt(width),
        query_depth=width // file.setting("attention.head_count", int) if is_largest else 0,  # no file states it
        window=file.setting("attention.sliding_window", int, 0),
        period=file.setting("attention.sliding_window_pattern", int, 6),
        local_base=file.setting("rope.freq_base_swa", float, 10000.0),
    )


ARCHITECTURES: dict[str, Callable[[File], Architecture]] = {
    "llama": lambda _: Architecture(interleaved=True),
    "qwen2": lambda _: Architecture(),
    "qwen3": lambda _: Architecture(),
    "gemma3": _gemma3,
}
