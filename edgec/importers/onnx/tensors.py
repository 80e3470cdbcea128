"""Reads the tensors that a model stores, inside its file or beside it."""

from __future__ import annotations

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper

from edgec.errors import ModelError
from edgec.importers.limits import MAX_FILE_BYTES
from edgec.ir.dtypes import BOOL, DTYPES, FLOAT16, FLOAT32, UINT8, UINT16, DType
from edgec.ir.packed import PACKED_TYPES, unpack_bytes
from edgec.ops.shapes import Unsupported, check_tensor, require

_CURE = "Keep the data in the model's folder, as the exporter wrote it."


PACKED_CODES = {code for name, code in TensorProto.DataType.items() if name.lower() in PACKED_TYPES}


def element_type(code: int) -> DType:
    require(code and code in TensorProto.DataType.values(), f"{code} is not an ONNX element type")
    if (name := helper.tensor_dtype_to_np_dtype(code).name) not in DTYPES:
        raise Unsupported(f"the type {TensorProto.DataType.Name(code).lower()} is not supported")
    return DTYPES[name]


def computed_type(dtype: DType) -> DType:
    """Inside a model, float16 is computed as float32: not every core has arithmetic for it."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


class TensorReader:
    def __init__(self, model: Path) -> None:
        self._model = model
        self._bytes_beyond_file = 0

    def read(self, proto: TensorProto | SparseTensorProto) -> NDArray[Any]:
        if isinstance(proto, SparseTensorProto):
            return self._sparse(proto)
        if proto.data_type in (TensorProto.BFLOAT16, TensorProto.FLOAT4E2M1):
            (twin := TensorProto()).CopyFrom(proto)
            is_wide = proto.data_type == TensorProto.BFLOAT16
            twin.data_type = TensorProto.UINT16 if is_wide else TensorProto.UINT4
            bits = self.read(twin).astype(UINT16 if is_wide else UINT8)
            return bits.view(helper.tensor_dtype_to_np_dtype(proto.data_type)).astype(FLOAT32)
        if proto.data_type in PACKED_CODES:
            return self._packed(proto)
        name, shape, dtype = text(proto.name), tuple(proto.dims), element_type(proto.data_type)
        check_tensor(name, shape, dtype)
        count = math.prod(shape)
        stored = {FLOAT16: UINT16, BOOL: UINT8}.get(dtype, dtype)
        if proto.data_location == TensorProto.EXTERNAL:
            raw = self._external(proto, dtype.nbytes(count))
        elif proto.HasField("raw_data"):
            raw = proto.raw_data
        else:
            raw = np.array(getattr(proto, helper.tensor_dtype_to_field(proto.data_type))).astype(stored).tobytes()
        needed = dtype.nbytes(count)
        require(len(raw) == needed, f"tensor {name!r}, {dtype}{list(shape)}, needs {needed} bytes but has {len(raw)}")
        array = np.frombuffer(raw, stored) != 0 if dtype == BOOL else np.frombuffer(raw, dtype)
        return array.reshape(shape).astype(computed_type(dtype), copy=False)

    def _packed(self, proto: TensorProto) -> NDArray[Any]:
        """With an element in each byte, and the type that ONNX gives it."""
        own, shape = helper.tensor_dtype_to_np_dtype(proto.data_type), tuple(proto.dims)
        (held, bits), count, whole = PACKED_TYPES[own.name], math.prod(shape), TensorProto()
        check_tensor(text(proto.name), shape, held)
        whole.CopyFrom(proto)
        whole.data_type, whole.dims[:] = TensorProto.UINT8, [(count * bits + 7) // 8]
        return unpack_bytes(self.read(whole), bits, held)[:count].reshape(shape).astype(own)

    def _sparse(self, proto: SparseTensorProto) -> NDArray[Any]:
        name, shape = text(proto.values.name), tuple(proto.dims)
        values, indices = self.read(proto.values), self.read(proto.indices)
        check_tensor(name, shape, computed_type(element_type(proto.values.data_type)))
        self._count(math.prod(shape) * values.itemsize)
        dense = np.zeros(shape, values.dtype)
        view = dense if indices.ndim == 2 else dense.reshape(-1)
        fits = values.ndim == 1 and indices.shape in (values.shape, (values.size, len(shape))) and view.ndim
        fits = fits and indices.dtype == np.int64 and bool(np.all((indices >= 0) & (indices < view.shape)))
        require(fits, f"sparse tensor {name!r} has bad indices")
        view[tuple(indices.reshape(values.size, view.ndim).T)] = values
        return dense

    def _external(self, proto: TensorProto, needed: int) -> bytes:
        name = text(proto.name)
        fields = {text(entry.key): text(entry.value) for entry in proto.external_data}
        location = fields.get("location", "")
        numbers = fields.get("offset", "0"), fields.get("length", str(needed))
        well_formed = location and "\0" not in location and all(n.isdecimal() and len(n) < 20 for n in numbers)
        require(well_formed, f"tensor {name!r} does not say properly where its external data lies")
        offset, length = map(int, numbers)
        require(length in (0, needed), f"tensor {name!r} needs {needed} bytes but has {length}")
        about = f"tensor {name!r} keeps its data in {location!r}"
        try:
            path = self._inside_folder(location)
            if path is None:
                raise ModelError(f"{about}, which lies outside the model's folder, so edgec does not read it. {_CURE}")
            if not path.is_file():
                raise ModelError(f"{about}, which is missing. {_CURE}")
            if (size := path.stat().st_size) < offset + needed:
                raise ModelError(
                    f"{about}, up to byte {offset + needed}, but that file has {size} bytes. "
                    "It is cut off, or a Git LFS pointer: download it again."
                )
            self._count(needed)
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(needed)
        except (OSError, RuntimeError) as error:  # pathlib reports a loop of links as a RuntimeError
            raise ModelError(f"{about}, which cannot be read: {error}. {_CURE}") from None

    def _inside_folder(self, location: str) -> Path | None:
        written = PureWindowsPath(location)  # which takes both kinds of slash
        if written.anchor or ".." in written.parts:
            return None
        folder = self._model.parent.resolve()
        path = folder.joinpath(*written.parts).resolve()
        # In a download cache, the model and its data are both links into one folder of blobs.
        return path if path.is_relative_to(folder) or path.parent == self._model.resolve().parent else None

    def _count(self, nbytes: int) -> None:
        self._bytes_beyond_file += nbytes
        if self._bytes_beyond_file > MAX_FILE_BYTES:
            raise ModelError(
                f"its stored tensors are over the limit of {MAX_FILE_BYTES >> 30} GiB. Quantise or split the model."
            )
