"""`edgec bench` and `edgec probe`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import edgec as api
from edgec.cli import probe
from edgec.devices.board import load_board
from edgec.devices.probe import Survey
from tests.support.command import edgec
from tests.support.needs import need_tool


def test_bench_estimates_each_layer(digits):
    report = json.loads(edgec("bench", digits, "--board", "rpi5", "--json").stdout)
    assert (report["target"], report["unit"], report["emulated"]) == ("cortex-a76", "estimated cycles", True)
    (entry,) = report["entries"]
    first = entry["layers"][0]
    assert "sdot" in first["instruction"] and first["macs"] == 64 * 48 and 0.1 < first["share_of_peak"] < 1
    assert sum(layer["share_of_total"] for layer in entry["layers"]) == pytest.approx(1)
    assert sum(layer["cycles"] for layer in entry["layers"]) == entry["total"]["cycles"]
    table = edgec("bench", digits, "--target", "cortex-a76", "--input", digits.with_suffix(".npy")).stdout
    assert "Estimated cycles" in table and f"{first['cycles']:,}" in table and "not timings" in table


def test_a_model_runs_and_is_timed_on_a_board(digits, server, tmp_path):
    board = server.board_file(tmp_path / "pi.toml", cpu="cortex-a72")
    report = json.loads(edgec("bench", digits, "--board", board, "--json").stdout)
    assert (report["target"], report["unit"], report["emulated"]) == ("cortex-a72", "seconds", True)
    layers = report["entries"][0]["layers"]
    assert len(layers) > 1 and all(layer["seconds"] > 0 and layer["share_of_peak"] is None for layer in layers)
    assert "This board is emulated" in edgec("bench", digits, "--board", board).stdout
    pixels = np.load(digits.with_suffix(".npy"))
    with api.compile(digits, "cortex-a72", cache=True) as library:
        assert np.array_equal(library.run(pixels, board=board), library.run(pixels))


def test_probe_asks_for_consent_and_writes_a_board_file(dropbear, tmp_path):
    given = dropbear.board_file(tmp_path / "given.toml", cpu="cortex-a53", known_hosts=str(tmp_path / "known"))
    fingerprint = edgec("probe", given, status=1).stderr.split()[-1]
    assert "cortex-a53" in edgec("probe", given, "--trust", fingerprint, "-o", tmp_path / "pi.toml").stdout
    written = load_board(tmp_path / "pi.toml")
    assert (written.target, written.ssh) == ("cortex-a53", load_board(given).ssh)
    report = json.loads(edgec("probe", tmp_path / "pi.toml", "--json").stdout)
    assert report["emulated"] and report["features"] == ["neon"] and report["userland_bits"] == 64

    (tmp_path / "pyproject.toml").write_text("[project]")
    assert "not a board file" in edgec("probe", given, "-o", tmp_path / "pyproject.toml", status=2).stderr
    assert (tmp_path / "pyproject.toml").read_text() == "[project]"
    edgec("probe", given, "-o", tmp_path / "pi.toml")
    for other in ('target = "cortex-a72"', '[ssh]\nhost = "127.0.0.1"\nport = 1'):
        (tmp_path / "other.toml").write_text(other)
        assert "another board" in edgec("probe", given, "-o", tmp_path / "other.toml", status=2).stderr
        assert (tmp_path / "other.toml").read_text() == other


def test_an_address_alone_is_enough(digits, dropbear, private_home, monkeypatch):
    # The server supplies the launcher itself, so that to edgec it looks like a real board.
    dropbear.profile.write_text(
        f'SSH_ORIGINAL_COMMAND="$SSH_ORIGINAL_COMMAND {need_tool("qemu-aarch64")} -cpu cortex-a72"'
    )
    shutil.copy(dropbear.key, private_home / ".ssh/id_ed25519")
    shutil.copy(dropbear.known_hosts, private_home / ".ssh")
    monkeypatch.chdir(private_home)
    address = f"ssh://{dropbear.user}@127.0.0.1:{dropbear.port}"
    assert "Wrote 127.0.0.1.toml" in edgec("probe", address).stdout
    assert load_board("127.0.0.1.toml").target == "cortex-a72"
    assert "Wrote" not in edgec("probe", address).stdout
    refusal = edgec("bench", digits, "--board", address, "--target", "cortex-a76", status=1).stderr
    assert "needs dotprod" in refusal and "Compile it for cortex-a72" in refusal


def test_probe_warns_of_a_32_bit_userland():
    survey, board = Survey(None, (), frozenset(), 40, 32), load_board("rpi4")
    assert "32-bit userland" in probe._warnings(survey, board)[0]
    assert not probe._warnings(replace(survey, userland_bits=64), board)


def test_probe_refuses_a_profile():
    assert "nothing to probe" in edgec("probe", "rpi5", status=2).stderr
