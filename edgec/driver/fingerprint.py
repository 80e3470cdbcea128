"""Describes a source closely enough that two with one description compile to the same bytes."""

from __future__ import annotations

import hashlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from edgec.driver.cache import file_digest
from edgec.driver.options import Options

if TYPE_CHECKING:
    from edgec.driver.kernels import Kernels

# How protobuf spells the key "location" of an ONNX tensor's external data, up to the length of its value.
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12(?=.)", re.DOTALL)
_LARGEST_MODEL_BYTES = 1 << 29


def options_facts(options: Options) -> list[object] | None:
    """None for records that come through a pipe, which can be read only once."""
    if options.records and not options.records.is_file():
        return None
    records = options.records and file_digest(options.records)
    return [
        options.name,
        options.target.name,
        options.threads,
        options.fp16,
        options.optimize,
        options.quantize_activations,
        options.host,
        records,
        _intrinsic_facts(),
    ]


def _intrinsic_facts() -> list[object]:
    if "edgec.intrinsics.registry" not in sys.modules:
        return []
    from edgec.intrinsics.registry import registered_intrinsics
    from edgec.ir.printer import to_script

    return [
        [
            intrinsic.name,
            sorted(intrinsic.features),
            intrinsic.semantics and to_script(intrinsic.semantics),
            [repr(routine), routine.llvm_ir, (routine.object_code or b"").hex()],
        ]
        for intrinsic in registered_intrinsics()
        if (routine := intrinsic.routine)
    ]


def model_facts(path: Path) -> list[object] | None:
    """None for a huge model, for external data that cannot be followed, and once a user has defined an operator."""
    if (custom := sys.modules.get("edgec.graph.custom")) and custom.custom_names():
        return None
    if not path.is_file() or path.stat().st_size > _LARGEST_MODEL_BYTES:
        return None
    content = path.read_bytes()
    spellings = (content[m.end() : m.end() + 1 + content[m.end()]] for m in _EXTERNAL_DATA.finditer(content))
    facts: list[object] = [path.suffix.lower(), hashlib.sha256(content).hexdigest()]
    for spelling in dict.fromkeys(spellings):
        name = spelling[1:].decode(errors="replace")
        if spelling[0] > 127 or "\0" in name:  # a length of two bytes
            return None
        external = (path.parent / name).resolve()
        if not external.is_file() or not external.is_relative_to(path.parent.resolve()):
            return None
        facts.append(file_digest(external))
    return facts


def kernel_facts(kernels: Kernels) -> list[object]:
    """Covers what the file made, since it may have read anything."""
    from edgec.driver.kernels import unscheduled
    from edgec.ir.printer import to_script
    from edgec.ir.stmt import PrimFunc

    facts: list[object] = []
    for name, kernel in kernels.items():
        program = unscheduled(kernel)
        constants = [(key, hashlib.sha256(data.tobytes()).hexdigest()) for key, data in program.constants.items()]
        scheduled = None if isinstance(kernel, PrimFunc) else [to_script(kernel.program), kernel.trace.to_json()]
        facts.append([name, to_script(program), constants, scheduled])
    return facts
