"""`--board local`. On another architecture, QEMU stands in for the kernel that would start the runner."""

import json
import platform

import pytest

from edgec.devices.local import ProcessDevice
from tests.support.command import edgec
from tests.support.needs import need_tool


def test_the_local_board_is_probed_and_timed(digits, tmp_path, monkeypatch):
    if platform.machine() != "aarch64":
        monkeypatch.setattr(ProcessDevice, "launcher", [need_tool("qemu-aarch64"), "-cpu", "cortex-a72"])
        monkeypatch.setattr(ProcessDevice, "_top_khz", lambda *_: None)
        monkeypatch.setattr("platform.machine", lambda: "aarch64")
    target = json.loads(edgec("probe", "local", "-o", tmp_path / "here.toml", "--json").stdout)["target"]
    assert target in edgec("compile", digits, "--board", "local", "-o", tmp_path).stdout
    facts = json.loads(edgec("bench", digits, "--board", tmp_path / "here.toml", "--json").stdout)
    assert (facts["target"], facts["emulated"], facts["unit"]) == (target, False, "seconds")


@pytest.mark.parametrize("machine", ["x86_64", "armv7l"])
def test_another_machine_is_told_so(machine, digits, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert f"on {machine}, not Linux on aarch64" in edgec("bench", digits, "--board", "local", status=2).stderr
