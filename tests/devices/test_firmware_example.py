import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.firmware import call
from tests.support.needs import CHECKOUT, need_module, need_tool

EXAMPLE = CHECKOUT / "examples/firmware"


@pytest.fixture(scope="module")
def images(digits, tmp_path_factory):
    need_tool("aarch64-linux-gnu-gcc")
    folder = tmp_path_factory.mktemp("firmware")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([EXAMPLE / "build.sh", digits, folder], env=os.environ | {"PATH": path}, check=True)
    return folder


@pytest.fixture(scope="module")
def expected(digits, images):
    rows = re.findall(r'"([ #]{8})"', (EXAMPLE / "main.c").read_text())
    picture = (np.array([list(row) for row in rows]) == "#").astype(np.float32)
    litert = need_module("ai_edge_litert.interpreter")
    model = litert.Interpreter(str(digits), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    model.allocate_tensors()
    (pixels,), (probabilities,) = model.get_input_details(), model.get_output_details()
    scale, zero_point = pixels["quantization"]
    model.set_tensor(pixels["index"], (np.round(picture.reshape(1, 64) / scale) + zero_point).astype(np.int8))
    model.invoke()
    scores = model.get_tensor(probabilities["index"])[0]
    strokes = need_module("onnxruntime").InferenceSession(images / "strokes.onnx")
    (strengths,) = strokes.run(None, {"image": picture[None, None]})
    return [scores.tolist(), [7], np.round(strengths.ravel() * 1000).tolist()]


@pytest.mark.parametrize("machine", ["raspi3b", "virt", "virt,virtualization=on", "virt,secure=on"])
def test_the_image_boots_and_prints_the_oracles_results(images, expected, machine):
    command = [need_tool("qemu-system-aarch64"), "-M", machine, "-cpu", "cortex-a53", "-nodefaults", "-semihosting"]
    command += ["-display", "none", "-serial", "stdio", "-kernel", images / f"{machine.split(',')[0]}.elf"]
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=60)
    assert [list(map(int, line.split(":")[1].split())) for line in printed.splitlines()] == expected


AFTER_A_LOADER = r"""
    #include "semihosting.h"
    __asm__(".text; .global loader; loader: mov x0, 3 << 20; msr cpacr_el1, x0; isb\n"
            "mov x0, 0xf << 22; msr fpcr, x0; b _start"); /* rounds towards zero, and flushes subnormals */
    int main(void) {
        volatile float tiny = 1e-38f, three = 3;
        semihosting_exit(tiny / 4 == 0 || 1 / three != 0x1.555556p-2f);
    }"""


@pytest.mark.parametrize(
    ("machine", "core", "joins"),
    [
        ("virt,secure=on", "cortex-a53", True),
        ("virt,secure=on", "cortex-a72", True),
        ("virt,secure=on", "cortex-a76", False),
        ("virt,virtualization=on", "cortex-a53", False),
    ],
)
def test_start_up_sets_the_float_mode_and_prepares_the_caches(tmp_path, machine, core, joins):
    """QEMU has no caches and ignores SMPEN, so its log shows only that those steps are reached."""
    runtime, image, log = CHECKOUT / "runtime_c/baremetal", tmp_path / "image", tmp_path / "log"
    flags = ["-ffreestanding", "-nostdlib", "-static", "-Wl,--build-id=none,-e,loader", f"-I{runtime}"]
    flags += ["-T", runtime / "virt.ld", "-T", runtime / "sections.ld", runtime / "start.S", "-xc", "-"]
    call(need_tool("aarch64-linux-gnu-gcc"), *flags, "-o", image, input=AFTER_A_LOADER)
    command = [need_tool("qemu-system-aarch64"), "-M", machine, "-cpu", core, "-nodefaults", "-semihosting"]
    call(*command, "-display", "none", "-d", "in_asm", "-D", log, "-kernel", image, timeout=60)
    labels = re.findall(r"(\w+) t (\w+)", call("aarch64-linux-gnu-nm", image))
    reached = {label for address, label in labels if f"{int(address, 16):x}:" in log.read_text()}
    assert "evict" in reached and ("join_cluster" in reached) == joins
