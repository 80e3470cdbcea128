"""A GGUF file's settings and tensors, each checked as it is asked for."""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from gguf import GGUFReader, GGUFValueType, ReaderTensor, dequantize
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.importers.gguf.blocks import FORMATS, matrix_of
from edgec.ops.blocks import Matrix
from edgec.ops.operator import Value

_Number = TypeVar("_Number", int, float)
_MOST_SIZE = 1 << 24


def damaged(problem: str) -> ModelError:
    return ModelError(f"it is cut off or damaged: {problem}. Download or convert it again.")


class _Reader(GGUFReader):
    """Steps over arrays. Its parent makes objects of every token, which takes longer than all of a compile."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        if (end := offset + int(count) * np.dtype(dtype).itemsize) > len(self.data):
            raise damaged(f"it has {len(self.data):,} bytes, and its contents run to byte {end:,} or beyond")
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[GGUFValueType]]:
        if self.byte_order == "S":
            raise ModelError("it is big-endian. Convert it with gguf-convert-endian.")
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        content, end = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", content, orig_offs)
        if kind != GGUFValueType.STRING:
            end += count * np.dtype(self.gguf_scalar_to_np[GGUFValueType(kind)]).itemsize
        for _ in range(count if kind == GGUFValueType.STRING else 0):
            end += 8 + struct.unpack_from("<Q", content, end)[0]
        return end - orig_offs, [self._get(orig_offs, np.uint8, end - orig_offs)], [], [GGUFValueType.ARRAY]


class File:
    def __init__(self, path: Path) -> None:
        try:
            with np.errstate(all="raise"):
                reader = _Reader(path)
        except (ValueError, KeyError, IndexError, ArithmeticError, struct.error) as error:
            if "valid GGMLQuantizationType" in str(error):
                raise _unknown_type("a tensor has a type that the gguf package does not know") from None
            raise damaged(f"its table of contents cannot be read ({str(error)[:100]})") from None
        self._path, self._fields = path, reader.fields
        self._tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.unused = dict.fromkeys(self._tensors)
        if self._value("split.count") not in (None, 0, 1):
            raise ModelError("it is one part of a split model. Join the parts with `llama-gguf-split --merge`.")
        self.architecture = self._value("general.architecture")
        if not isinstance(self.architecture, str):
            raise damaged("it names no architecture")

    def require_known_types(self) -> None:
        if unknown := sorted({tensor.tensor_type.name for tensor in self._tensors.values()} - FORMATS.keys()):
            raise _unknown_type(f"it has tensors of type {' and '.join(unknown)}")

    def _value(self, key: str) -> Any:
        field = self._fields.get(key)
        if field is not None and field.types == [GGUFValueType.STRING]:
            return field.parts[-1].tobytes().decode(errors="backslashreplace")
        if field is not None and field.types == [GGUFValueType.ARRAY]:
            raise ModelError(f"its {key} is a list, and edgec reads only models whose layers are all alike.")
        return field and field.contents()

    def text(self, key: str, default: str) -> str:
        return str(self._value(f"{self.architecture}.{key}") or default)

    def setting(self, key: str, kind: type[_Number], default: _Number | None = None) -> _Number:
        """A positive number. As in llama.cpp, 0 stands for the default."""
        value = self._value(key := f"{self.architecture}.{key}")
        if not value and default is not None:
            return default
        if type(value) is not kind or not 0 < value < (_MOST_SIZE if kind is int else math.inf):
            raise damaged(f"its {key} is {'missing' if value is None else repr(value)[:40]}")
        return value

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def _tensor(self, name: str, *shape: int | None) -> ReaderTensor:
        if (tensor := self._tensors.get(name)) is None:
            raise damaged(f"it lacks the tensor {name}")
        own = tensor.shape.tolist()[::-1]
        if len(own) != len(shape) or not all(a > 0 and b in (a, None) for a, b in zip(own, shape, strict=True)):
            raise damaged(f"{name} has the shape {own}, where its settings call for {list(shape)}".replace("None", "?"))
        self.unused.pop(name, None)
        return tensor

    def vector(self, name: str, length: int) -> NDArray[np.float32]:
        tensor = self._tensor(name, length)
        values = np.array(dequantize(tensor.data, tensor.tensor_type), np.float32)
        if not np.isfinite(values).all():
            raise damaged(f"{name} holds values that are not finite")
        return values

    def matrix(self, name: str, rows: int | None, depth: int) -> Matrix[Value]:
        tensor = self._tensor(name, rows, depth)
        rows, path, start, size = int(tensor.shape[1]), self._path, tensor.data_offset, tensor.n_bytes
        # Each use maps the tensor anew, so that its pages stop counting as ours once it is packed.
        return matrix_of(name, tensor.tensor_type.name, (rows, depth), lambda: np.memmap(path, "u1", "r", start, size))


def _unknown_type(problem: str) -> ModelError:
    return ModelError(f"{problem}. edgec reads {', '.join(FORMATS)}: take the model's Q4_0, Q4_K_M or Q8_0 file.")
