"""The header, as C and C++ compilers read it."""

import re

import numpy as np
import pytest

from edgec.errors import UsageError
from edgec.ir.binary import Binary, Entry, Port
from edgec.ir.dtypes import DTYPES
from edgec.package.header import write_header
from edgec.package.names import check_library_name, default_library_name, parameter_names
from tests.support.firmware import STRICT, call, emulate, link_c
from tests.support.needs import need_tool

AWKWARD_NAMES = [
    *("*/ #error out /*", "/* nested", "line\n#error out", "splice *\\\n/ #error out", "trigraph *??/\n/ #error out"),
    *("", "1", "int", "class", "NULL", "linux", "errno", "int8_t", "workspace", "state", "pool", "K_OK", "__asm__"),
    *("a:0", "a/0", "a_0", "a_0_2", "A 0", "entr\xe9e", "\u5165\u529b", "\u202eflipped", "\udc80", "nul\0", "x" * 999),
]


def header_of(ports, name="k", **entry):
    entries = (Entry(name, tuple(ports), 128, 64, **entry),)
    return write_header(Binary(name, "cortex-a76", frozenset({"dotprod"}), entries, ()))


@pytest.mark.parametrize(
    "command",
    [
        "aarch64-linux-gnu-gcc -std=c99 -xc",
        "aarch64-linux-gnu-gcc -std=gnu17 -xc",
        "aarch64-linux-gnu-g++ -std=c++11 -xc++",
    ],
)
def test_any_names_and_types_build_without_a_warning(tmp_path, command):
    compiler, *flags = command.split()
    ports = [Port(name, (2, 3), "int8", "read", 0.5, -128) for name in AWKWARD_NAMES]
    ports += [Port(dtype, (), dtype, "update", 1e-30, 3) for dtype in DTYPES]
    (tmp_path / "k.h").write_text(header_of(ports, state_bytes=8, threads=4), encoding="ascii")
    (tmp_path / "other.h").write_text(header_of(ports, name="other"))
    source = "".join(f"#include {name}\n" for name in ("<errno.h>", "<stddef.h>", '"k.h"', '"k.h"', '"other.h"'))
    warnings = [*STRICT, "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Wundef"]
    call(need_tool(compiler), *flags, *warnings, "-fsyntax-only", f"-I{tmp_path}", "-", input=source)


def test_parameters_are_distinct_identifiers():
    names = parameter_names(AWKWARD_NAMES * 2)
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z](_?[a-z0-9])*", name) for name in names)


def test_the_prototypes_follow_the_contract():
    ports = [Port("input", (4,), "int8", "read"), Port("output", (4,), "int8", "write")]
    assert "int k_run(const int8_t *input, int8_t *output, void *workspace);" in header_of(ports)
    assert "k_reset" not in header_of(ports) and "parallel" not in header_of(ports)
    stateful = header_of(ports, state_bytes=4)
    assert "void k_reset(void *state);" in stateful
    assert "int k_run(const int8_t *input, int8_t *output, void *workspace, void *state);" in stateful


@pytest.mark.parametrize(("dtype", "scale", "zero"), [("int8", 0.25, -3), ("uint8", 0.0137, 131), ("int16", 0.002, 0)])
def test_the_helpers_round_as_litert_does(tmp_path, dtype, scale, zero):
    scale, info = np.float32(scale), np.iinfo(dtype)
    reals = np.concatenate([np.arange(-300, 300, 0.5) * scale, [0.49999997 * scale, 1e30, -1e30]]).astype("float32")
    ports = [Port("x", (1,), dtype, access, float(scale), zero) for access in ("read", "write")]
    (tmp_path / "k.h").write_text(header_of(ports))
    source = f"""#include <stdio.h>
        #include "k.h"
        static const float reals[] = {{{", ".join(float(real).hex() for real in reals)}}};
        int main(void) {{
            for (int i = 0; i < {len(reals)}; i++)
                printf("%d %.9g\\n", k_quantize_input0(reals[i]), k_dequantize_output0(k_quantize_input0(reals[i])));
        }}"""
    stored, restored = np.loadtxt(emulate(link_c(tmp_path, source)).splitlines()).T

    steps = (reals / scale).astype("float64")
    expected = np.clip(np.sign(steps) * np.floor(np.abs(steps) + 0.5) + zero, info.min, info.max)
    np.testing.assert_array_equal(stored, expected)
    np.testing.assert_array_equal(restored.astype("float32"), scale * (expected - zero).astype("float32"))


@pytest.mark.parametrize(
    ("stem", "name"),
    [("my mod\xe8le (2)", "my_modele_2"), ("3d", "model_3d"), ("\u6a21\u578b", "model"), ("time", "model_time")],
)
def test_any_file_name_gives_a_library_name(stem, name):
    assert check_library_name(default_library_name(stem)) == name


@pytest.mark.parametrize("name", ["", "my net", "../net", "1net", "_net", "net\n", "n\xe9t", "n" * 65, "stdint"])
def test_an_unusable_library_name_is_refused_with_a_usable_one(name):
    with pytest.raises(UsageError, match=r"such as '\w+'"):
        check_library_name(name)


def test_no_library_can_hide_a_header_that_the_standard_ones_include(tmp_path):
    (tmp_path / "all.cpp").write_text("#include <bits/stdc++.h>")
    listed = call(need_tool("aarch64-linux-gnu-g++"), "-std=c++20", "-M", tmp_path / "all.cpp")
    names = re.findall(r"/include/(\w+)\.h\b", listed)
    assert "stdio" in names and [name for name in names if default_library_name(name) == name] == []
