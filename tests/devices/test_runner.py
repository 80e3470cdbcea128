"""The runner itself, under QEMU on this host."""

import io
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from edgec.devices.connect import open_device
from edgec.devices.programs import program
from edgec.devices.protocol import MAGIC
from tests.support.c_binary import INPUT, SQUARES, squares, unary
from tests.support.needs import CHECKOUT, need_tool

SOURCES = CHECKOUT / "runtime_c/runner"


def test_it_is_small_and_static():
    elf = ELFFile(io.BytesIO(program("runner")))
    assert len(program("runner")) < 32 * 1024 and elf["e_type"] == "ET_EXEC"
    assert not {segment["p_type"] for segment in elf.iter_segments()} & {"PT_INTERP", "PT_DYNAMIC"}
    assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {1 << 16}  # a Pi 5 has 16 KB pages


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_copy_in_the_cache_is_built_again(tmp_path, monkeypatch, damage):
    builds = []
    monkeypatch.setenv("EDGEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("edgec.devices.zig_build.build", lambda name, folder: builds.append(name) or b"code")
    assert program.__wrapped__("runner") == program.__wrapped__("runner") == b"code" and len(builds) == 1
    (kept,) = (tmp_path / "programs").iterdir()
    kept.write_bytes(damage(kept.read_bytes()))
    assert program.__wrapped__("runner") == b"code" and len(builds) == 2


@pytest.mark.parametrize(
    ("request_bytes", "status", "ending"),
    [
        (b"", 0, b""),
        (struct.pack("<II", 3, 100) + b"cut short", 0, b""),
        (struct.pack("<II", 9, 0), 1, b"an unknown request"),
        (struct.pack("<II", 2, 1 << 30), 1, b"a request that is too long"),
        (struct.pack("<IIQQ", 1, 16, 5000, 1), 1, b"a blob out of range"),
    ],
)
def test_it_exits_when_its_input_ends_or_is_malformed(tmp_path, request_bytes, status, ending):
    (tmp_path / "runner").write_bytes(program("runner"))
    (tmp_path / "runner").chmod(0o700)
    done = subprocess.run([need_tool("qemu-aarch64"), tmp_path / "runner"], input=request_bytes, capture_output=True)
    assert done.returncode == status and done.stdout.startswith(MAGIC) and done.stdout.endswith(ending)


def test_weights_are_sent_once_and_survive_many_other_inputs(monkeypatch):
    need_tool("qemu-aarch64")
    binary = unary("for (int i = 0; i < 64; i++) b[i] = a[i] + T[a[i] & 1]", "const int T[1 << 18] = {1, 2};")
    with open_device("qemu-user") as device:
        link, sent = device._connection.link, []
        monkeypatch.setattr(link, "send", lambda data, send=link.send: sent.append(len(data)) or send(data))
        session = device.load(binary)
        for inputs in (INPUT + n for n in range(80)):
            assert np.array_equal(session.run([inputs])[0], inputs + 1 + (inputs & 1))
        assert np.array_equal(device.run(squares(), [INPUT])[0], SQUARES)
    assert 1 << 20 < sum(sent) < 1.1 * (1 << 20)


def test_the_parser_survives_fuzzing(tmp_path):
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [Path(__file__).with_name("fuzz_protocol.c"), SOURCES / "protocol.c"]
    subprocess.run([need_tool("cc"), *flags, f"-I{SOURCES}", *sources, "-o", tmp_path / "fuzz"], check=True)
    cases, accepted = map(int, subprocess.check_output([tmp_path / "fuzz", "1", "200000"]).split())
    assert 0.2 * cases < accepted < 0.8 * cases
