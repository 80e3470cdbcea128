"""Writes `NAME.h`, which builds as C99 and as C++ and needs only <stdint.h>."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np

from edgec.ir.binary import (
    ALIGNMENT,
    STATUS_INDEX_OUT_OF_RANGE,
    STATUS_OK,
    STATUS_SIZE_OUT_OF_RANGE,
    STATUS_STATE_FULL,
    Binary,
    Entry,
)
from edgec.ir.dtypes import BOOL, FLOAT16
from edgec.ir.gpu import GpuCode
from edgec.ir.sizes import Size, SizeVariable, fold, is_bounded, largest
from edgec.package.names import quoted
from edgec.package.signature import (
    NOTICE,
    Parameter,
    inputs_of,
    is_quantized,
    memory_parameters,
    outputs_of,
    parameters_of,
    shape_text,
)

# For each feature: Arm's name for it, and its bits in Linux's AT_HWCAP and AT_HWCAP2.
_FEATURES = {
    "neon": ("Advanced SIMD", 1 << 1, 0),
    "dotprod": ("FEAT_DotProd", 1 << 20, 0),
    "fullfp16": ("FEAT_FP16", 1 << 9 | 1 << 10, 0),
    "i8mm": ("FEAT_I8MM", 0, 1 << 13),
}
_PARALLEL_FOR = "void (*parallel_for)(void *pool, void (*task)(void *arg, int index), void *arg, int count)"
_ON_A_GPU = (
    "The library calls only the CUDA driver (-lcuda), in the calling thread's current context, and allocates no device "
    "memory. Tensors, the workspace, the state and the constants are in device memory, aligned to 64 bytes. Tensors "
    "are dense and row-major, and must not overlap. A stream is a CUstream. Each function returns 0, or the CUresult "
    "of the first call of the driver that failed."
)
_FLOAT16 = """\
#ifndef EDGEC_FLOAT16_DEFINED
#define EDGEC_FLOAT16_DEFINED
#ifdef __ARM_FP16_FORMAT_IEEE
typedef __fp16 edgec_float16_t;
#else
typedef uint16_t edgec_float16_t; /* the bits of an IEEE 754 half */
#endif
#endif"""
_SIZE_ARITHMETIC = """\
#ifndef EDGEC_FLOORDIV
#define EDGEC_FLOORDIV(a, b) ((b) ? ((a) - ((a) < 0 ? (b) - 1 : 0)) / (b) : 0)
#define EDGEC_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EDGEC_MAX(a, b) ((a) > (b) ? (a) : (b))
#endif"""


def write_header(binary: Binary) -> str:
    guard = f"EDGEC_{binary.name.swapcase()}_H"  # upper case for the usual name, and distinct for every other
    has_float16 = any(port.dtype == FLOAT16 for entry in binary.entries for port in entry.ports)
    paragraphs = [
        _comment(
            f"{NOTICE} The interface of lib{binary.name}.a, for {binary.target}.",
            _ON_A_GPU
            if binary.gpu
            else "The library needs no libc and no heap, and keeps nothing between calls: threads may call it at once, "
            "each with its own outputs, workspace and state. Tensors are dense, row-major and aligned to their "
            "element. Arguments must not overlap. Firmware must enable FP/SIMD and map its memory as Normal.",
        ),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *([_FLOAT16] if has_float16 else []),
        *([_SIZE_ARITHMETIC] if any(entry.sizes for entry in binary.entries) else []),
        *(_gpu_library(binary, binary.gpu) if binary.gpu else _library_macros(binary)),
        *(paragraph for entry in binary.entries if not binary.gpu for paragraph in _entry(entry)),
        "#ifdef __cplusplus\n}\n#endif",
        f"#endif /* {guard} */",
    ]
    return "\n\n".join(paragraphs) + "\n"


def capability_bits(feature: str) -> tuple[int, int]:
    return _FEATURES.get(feature, ("", 0, 0))[1:]


def _comment(*paragraphs: str) -> str:
    lines = "\n\n".join(textwrap.fill(text, 110, break_on_hyphens=False) for text in paragraphs).splitlines()
    return "/* " + "\n".join([lines[0], *(f" * {line}".rstrip() for line in lines[1:])]) + " */"


def _defines(prefix: str, *rows: tuple[str, object, str]) -> str:
    macros = [(f"#define {prefix.upper()}_{name} {value}", remark) for name, value, remark in rows]
    width = max((len(macro) for macro, remark in macros if remark), default=0)
    return "\n".join(f"{macro:<{width}} /* {remark} */" if remark else macro for macro, remark in macros)


def _library_macros(binary: Binary) -> Iterator[str]:
    features = sorted(binary.features | {"neon"})
    known = [_FEATURES.get(feature, (quoted(feature), 0, 0)) for feature in features]
    titles, hwcap, hwcap2 = zip(*known, strict=True)
    yield "\n".join(
        [
            _comment(f"The CPU must have {', '.join(titles)}. On one that does not, the code traps (SIGILL)."),
            _defines(
                binary.name,
                ("TARGET", f'"{binary.target}"', "the core that the code is scheduled for"),
                ("CPU_FEATURES", quoted(" ".join(features)), ""),
                ("HWCAP", f"{sum(hwcap):#x}ul", "on Linux, the bits that getauxval(AT_HWCAP) must have"),
                ("HWCAP2", f"{sum(hwcap2):#x}ul", "the same for AT_HWCAP2"),
            ),
        ]
    )
    yield _defines(
        binary.name,
        ("OK", STATUS_OK, ""),
        ("INDEX_OUT_OF_RANGE", STATUS_INDEX_OUT_OF_RANGE, "an index in the data left its tensor; ignore the outputs"),
        *[("SIZE_OUT_OF_RANGE", STATUS_SIZE_OUT_OF_RANGE, "nothing was written")]
        * any(each.sizes or each.grows for each in binary.entries),
        *[("STATE_FULL", STATUS_STATE_FULL, "nothing has changed; reset the state")]
        * any(each.grows for each in binary.entries),
        ("ALIGNMENT", ALIGNMENT, "of the workspace and the state"),
    )
    if all(entry.name != binary.name for entry in binary.entries):
        yield _defines(
            binary.name,
            ("WORKSPACE_BYTES", max(entry.workspace_bytes for entry in binary.entries), "enough for every kernel"),
            ("STACK_BYTES", max(entry.stack_bytes for entry in binary.entries), ""),
        )


def _gpu_library(binary: Binary, gpu: GpuCode) -> Iterator[str]:
    name = binary.name
    yield _defines(
        name,
        ("TARGET", f'"{binary.target}"', "the oldest GPU that runs the code"),
        ("OK", STATUS_OK, ""),
        ("ALIGNMENT", ALIGNMENT, ""),
        ("CONSTANT_BYTES", len(gpu.constants), "of device memory; may be 0"),
    )
    yield f"typedef struct {{\n    void *slots[{gpu.context_slots}];\n}} {name}_context;"
    remark = (
        "Has the driver compile the kernels, and queues a copy of the constants into memory that must outlive the "
        f"context. Call {name}_unload afterwards even if this fails."
    )
    yield _prototype(remark, f"int {name}_load", [f"{name}_context *context", "void *constants", "void *stream"])
    yield _prototype("Call it once no work is left in a stream.", f"int {name}_unload", [f"{name}_context *context"])
    for entry, own in zip(binary.entries, gpu.entries, strict=True):
        remark = "of an int32 in the workspace; once a run is over, 1 if an index in the data left its tensor"
        yield _defines(
            entry.name,
            ("WORKSPACE_BYTES", entry.workspace_bytes, "scratch: any content on entry; may be 0"),
            ("STATE_BYTES", entry.state_bytes, "above 0 only for a model that remembers between calls"),
            ("INPUT_COUNT", len(inputs_of(entry)), ""),
            ("OUTPUT_COUNT", len(outputs_of(entry)), ""),
            *[("STATUS_OFFSET", own.status, remark)] * (own.status is not None),
        )
        parameters = parameters_of(entry)
        yield from (part for each in parameters for role in each.roles for part in _tensor(entry.name, each, role, {}))
        declarations = [each.declaration for each in parameters]
        declarations += [f"void *{memory}" for memory in memory_parameters(entry)]
        declarations += [f"const {name}_context *edgec_context", "void *edgec_stream"]
        if entry.state_bytes:
            remark = "Call before the first run, and to forget the earlier ones."
            yield _prototype(remark, f"int {entry.name}_reset", ["void *state", "void *stream"])
        yield _prototype("Queues the kernels, and does not wait for them.", f"int {entry.name}_run", declarations)
        remark = (
            f"Records {entry.name}_run with these arguments as one CUgraphExec, for you to give to cuGraphLaunch and "
            "at last to cuGraphExecDestroy. The stream must not be the default one."
        )
        yield _prototype(remark, f"int {entry.name}_graph", [*declarations, "void **edgec_graph"])


def _entry(entry: Entry) -> Iterator[str]:
    parameters = parameters_of(entry)
    yield _defines(
        entry.name,
        ("WORKSPACE_BYTES", entry.workspace_bytes, f"scratch: any content on entry, aligned to {ALIGNMENT}; may be 0"),
        ("STACK_BYTES", entry.stack_bytes, "the deepest that a call goes"),
        ("STATE_BYTES", entry.state_bytes, "above 0 only for a model that remembers between calls"),
        ("INPUT_COUNT", sum(not port.by_value for port in inputs_of(entry)), ""),
        ("OUTPUT_COUNT", len(outputs_of(entry)), ""),
    )
    names = {each.port.size: each.identifier for each in parameters if each.port.size}
    if names:
        yield _sizes(entry, names)
    for parameter in parameters:
        for role in parameter.roles:
            yield from _tensor(entry.name, parameter, role, names)
    declarations = [parameter.declaration for parameter in parameters]
    declarations += [f"void *{name}" for name in memory_parameters(entry)]
    if entry.state_bytes:
        remark = f"Call before the first run, and to start a new stream. The state is aligned to {ALIGNMENT}."
        yield _prototype(remark, f"void {entry.name}_reset", ["void *state"])
    remark = "Runs on the calling thread, and returns 0 on success. Afterwards the workspace is free for other uses."
    yield _prototype(remark, f"int {entry.name}_run", declarations)
    if entry.threads > 1:
        yield _defines(
            entry.name,
            ("THREADS", entry.threads, "the largest count that parallel_for is given"),
            ("PARALLEL_WORKSPACE_BYTES", entry.parallel_workspace_bytes, f"for {entry.name}_run_parallel"),
        )
        remark = (
            f"The same results as {entry.name}_run, on several threads. parallel_for must call task(arg, index) for "
            "each index below count, in any order and on any threads, and return when all of those calls have."
        )
        yield _prototype(remark, f"int {entry.name}_run_parallel", [*declarations, _PARALLEL_FOR, "void *pool"])


def _prototype(remark: str, head: str, declarations: list[str]) -> str:
    line = f"{head}({', '.join(declarations)});"
    if len(line) > 120:
        line = f"{head}(\n    " + ",\n    ".join(declarations) + ");"
    return f"{_comment(remark)}\n{line}"


def _in_c(size: Size, names: Mapping[SizeVariable, str]) -> str:
    def apply(op: str, left: str, right: str) -> str:
        symbol = {"add": "+", "sub": "-", "mul": "*"}.get(op)
        return f"({left} {symbol} {right})" if symbol else f"EDGEC_{op.upper()}({left}, {right})"

    return fold(size, lambda leaf: f"(int64_t)({names[leaf]})" if leaf in names else str(leaf), apply)


def _sizes(entry: Entry, names: Mapping[SizeVariable, str]) -> str:
    ends = [
        (f"{end}_{name.upper()}", value, "")
        for size, name in names.items()
        for end, value in (("MIN", size.least), ("MAX", size.largest))
    ]
    remark = (
        "Sizes that each call chooses. A tensor is dense at its actual size, unless it has strides. Its plain macros "
        "are for the largest sizes, and those that end in _FOR take all the sizes."
    )
    needs = [f"The sizes must also meet {each} >= 0." for each in entry.requirements]
    return f"{_comment(remark, *needs)}\n{_defines(entry.name, *ends)}"


def _tensor(name: str, parameter: Parameter, role: str, names: Mapping[SizeVariable, str]) -> Iterator[str]:
    port, prefix = parameter.port, f"{name}_{role}"
    shape, listed = tuple(map(largest, port.shape)), ", ".join(names.values())
    rows: list[tuple[str, object, str]] = [
        ("BYTES", port.nbytes, ""),
        ("ELEMENTS", largest(port.reach), ""),
        ("RANK", len(shape), ""),
        ("SHAPE", "{" + ", ".join(map(str, shape or (1,))) + "}", ""),
        *((f"DIM{axis}", size, "") for axis, size in enumerate(shape)),
    ]
    rows = rows if is_bounded(port.reach) else rows[2:3]
    if names:
        given = {
            "BYTES": port.reach * port.dtype.nbytes(),
            "ELEMENTS": port.reach,
            **{f"DIM{axis}": size for axis, size in enumerate(port.shape)},
        }
        rows += [(f"{macro}_FOR({listed})", f"({_in_c(size, names)})", "") for macro, size in given.items()]
    if is_quantized(port):
        scale = np.float32(port.scale or 0)
        rows += [
            ("SCALE", f"{np.format_float_scientific(scale, trim='0')}f", "real = scale * (stored - zero point)"),
            ("ZERO_POINT", f"({port.zero_point})", ""),
        ]
    if frame := port.frame:
        rows += [
            ("FRAME_FORMAT", quoted(frame.format), "rows are dense"),
            ("FRAME_WIDTH", frame.width, ""),
            ("FRAME_HEIGHT", frame.height, ""),
            ("X_SCALE", f"{frame.x_scale:.9e}f", "the frame's x = the model's x * X_SCALE + X_OFFSET, in pixels"),
            ("X_OFFSET", f"({frame.x_offset:.9e}f)", ""),
            ("Y_SCALE", f"{frame.y_scale:.9e}f", ""),
            ("Y_OFFSET", f"({frame.y_offset:.9e}f)", ""),
        ]
    detail = {BOOL: ", each 0 or 1"}.get(port.dtype, "") + (", updated in place" if port.access == "update" else "")
    detail += f", strides {port.strides}" * bool(port.strides)
    detail += f", each {'the bits of ' * ('float' in port.holds)}a {port.holds}" if port.holds else ""
    if port.length_of:
        detail += (
            f", the length of axis {port.length_of[1]} of {quoted(port.length_of[0])}, which is dense at that length"
        )
    summary = f"{parameter.identifier}: {quoted(port.name)}, {port.dtype}, {shape_text(port.shape)}{detail}"
    yield f"/* {summary} */\n{_defines(prefix, *rows)}"
    if is_quantized(port) and role.startswith("input"):
        yield _quantizer(name, role, parameter)
    elif is_quantized(port):
        yield (
            f"static inline float {name}_dequantize_{role}({parameter.element} stored) {{\n"
            f"    return {prefix.upper()}_SCALE * (float)((int64_t)stored - {prefix.upper()}_ZERO_POINT);\n"
            "}"
        )


def _quantizer(name: str, role: str, parameter: Parameter) -> str:
    macro, element = f"{name}_{role}".upper(), parameter.element
    low, high = parameter.port.dtype.limits
    zero = parameter.port.zero_point
    return f"""\
/* Rounds half away from zero, and saturates. NaN gives the least value. */
static inline {element} {name}_quantize_{role}(float real) {{
    float steps = real / {macro}_SCALE;
    int64_t whole;
    if (!(steps > {low - zero}.0f)) return ({element}){low};
    if (steps >= {high - zero}.0f) return ({element}){high};
    whole = (int64_t)steps;
    steps -= (float)whole;
    return ({element})(whole + (steps >= 0.5f) - (steps <= -0.5f) + {macro}_ZERO_POINT);
}}"""
