"""The C programs that a build writes on request: an example to start from, and a known-answer self-test."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.ir.binary import ALIGNMENT, Binary, Entry, Port, nearest_sizes
from edgec.package.signature import NOTICE, is_quantized, memory_parameters, parameters_of

Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class KnownAnswer:
    """What an entry writes on its first call after a reset."""

    inputs: Arrays
    outputs: Arrays


def _memory(entry: Entry) -> Iterator[str]:
    for name in memory_parameters(entry):
        size = f"{entry.name}_{name}_BYTES".upper()
        yield f"static uint8_t {name}[{size} ? {size} : 1] __attribute__((aligned({ALIGNMENT})));"


def _function(head: str, lines: Sequence[str]) -> str:
    return f"{head} {{\n{textwrap.indent(chr(10).join(lines), '    ')}\n}}\n"


def write_example(binary: Binary) -> str:
    name, prefix = binary.name, binary.name.upper()
    calls = "".join(f"    if (call_{entry.name}()) return 1;\n" for entry in binary.entries)
    return f"""\
/* {NOTICE} An example to copy into your project: the next build replaces this file.
 *
 *   aarch64-linux-gnu-gcc -static -I.. main.c ../lib{name}.a -o {name} */
#include <stdio.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#include "{name}.h"

{chr(10).join(_example_call(entry) for entry in binary.entries)}
int main(void) {{
#ifdef __linux__
    if ((~getauxval(AT_HWCAP) & {prefix}_HWCAP) || (~getauxval(AT_HWCAP2) & {prefix}_HWCAP2)) {{
        fprintf(stderr, "lib{name}.a needs a CPU with: %s\\n", {prefix}_CPU_FEATURES);
        return 1;
    }}
#endif
{calls}    return 0;
}}
"""


def _example_call(entry: Entry) -> str:
    declarations, fills, prints, arguments = list(_memory(entry)), [], [], []
    sizes = nearest_sizes(entry, {})
    for parameter in parameters_of(entry.at(sizes)):
        if (port := parameter.port).by_value:
            arguments.append(f"{sizes[port.size] if port.size else 1} /* {parameter.identifier} */")
            continue
        array = parameter.roles[0]
        count = f"{entry.name}_{array}_ELEMENTS".upper() + f"_FOR({', '.join(map(str, sizes.values()))})" * bool(sizes)
        declarations.append(f"static {parameter.element} {array}[{count if port.reach else 1}];")
        arguments.append(array)
        for role in parameter.roles:
            if role.startswith("input"):
                zero = f"{entry.name}_quantize_{role}(0.0f)" if is_quantized(port) else "0"
                fills.append(f"for (long i = 0; i < {count}; i++) {array}[i] = {zero}; /* your data goes here */")
            else:
                value = f"{entry.name}_dequantize_{role}({array}[i])" if is_quantized(port) else f"{array}[i]"
                prints += [
                    f'printf("{entry.name} {role}:");',
                    f'for (long i = 0; i < {min(math.prod(port.shape), 16)}; i++) printf(" %g", (double){value});',
                    f'printf("{" ..." if math.prod(port.shape) > 16 else ""}\\n");',
                ]
    run = [
        *([f"{entry.name}_reset(state);"] if entry.state_bytes else []),
        f"int status = {entry.name}_run({', '.join(arguments + memory_parameters(entry))});",
        "if (status) return status;",
    ]
    return _function(f"static int call_{entry.name}(void)", [*declarations, "", *fills, *run, "", *prints, "return 0;"])


def write_self_test(binary: Binary, answers: Mapping[str, KnownAnswer]) -> str:
    name, prefix = binary.name, binary.name.upper()
    tests = "\n".join(_entry_test(entry, answers[entry.name]) for entry in binary.entries)
    failed = " || ".join(f"fails_{entry.name}()" for entry in binary.entries)
    return f"""\
/* {NOTICE} Runs lib{name}.a on fixed inputs, and compares the bits of its outputs with those
 * that it gave in edgec's emulator.
 *
 *   aarch64-linux-gnu-gcc -static {name}_selftest.c lib{name}.a -o {name}_selftest
 *
 * With -ffreestanding or -D{prefix}_SELFTEST_NO_MAIN there is no main and no use of libc: call
 * {name}_selftest(), which returns 0 on success. */
#include "{name}.h"

#ifdef __cplusplus
extern "C"
#endif
int {name}_selftest(void);

{tests}
int {name}_selftest(void) {{ return {failed}; }}

#if __STDC_HOSTED__ && !defined({prefix}_SELFTEST_NO_MAIN)
#include <stdio.h>

int main(void) {{
    int failed = {name}_selftest();
    puts(failed ? "{name}: self-test FAILED" : "{name}: self-test passed");
    return failed;
}}
#endif
"""


def _entry_test(entry: Entry, answer: KnownAnswer) -> str:
    """Every tensor is held as unsigned integers of its width, which spell any float exactly."""
    inputs, outputs = iter(answer.inputs), iter(answer.outputs)
    declarations, setup, checks, arguments = list(_memory(entry)), [], [], []
    read = zip((port for port in entry.ports if port.access != "write"), answer.inputs, strict=True)
    for parameter in parameters_of(entry.at({port.size: int(array) for port, array in read if port.size})):
        if (port := parameter.port).by_value:
            arguments.append(float(next(inputs)).hex() if port.dtype.is_float else str(int(next(inputs))))
            continue
        array, word, count = parameter.roles[0], f"uint{8 * port.dtype.nbytes()}_t", max(1, port.reach)
        each = f"for (long i = 0; i < {port.reach}; i++)"
        if port.access != "write":
            declarations.append(f"static const {word} {array}[{count}] = {_initializer(port, next(inputs))};")
        if port.access == "read":
            arguments.append(f"(const {parameter.element} *){array}")
            continue
        result = parameter.roles[-1]
        declarations.append(f"static const {word} known_{result}[{count}] = {_initializer(port, next(outputs))};")
        declarations.append(f"static volatile {word} {result}[{count}];")  # volatile keeps memcpy and memset out
        setup.append(f"{each} {result}[i] = {f'{array}[i]' if port.access == 'update' else 0};")
        arguments.append(f"({parameter.element} *)(uintptr_t){result}")
        checks.append(f"{each} if ({result}[i] != known_{result}[i]) return 1;")
    run = [
        *([f"{entry.name}_reset(state);"] if entry.state_bytes else []),
        f"if ({entry.name}_run({', '.join(arguments + memory_parameters(entry))})) return 1;",
    ]
    return _function(f"static int fails_{entry.name}(void)", [*declarations, "", *setup, *run, *checks, "return 0;"])


def _initializer(port: Port, array: NDArray[Any]) -> str:
    port.view(content := bytearray(port.nbytes))[...] = array
    words = np.frombuffer(content, f"u{array.itemsize}").tolist() or [0]
    step = max(4, 16 // array.itemsize)
    rows = (", ".join(map(hex, words[start : start + step])) for start in range(0, len(words), step))
    return "{\n    " + ",\n    ".join(rows) + "}"
