"""The everyday commands, on input that is good however it is spelt."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper

from edgec import __version__
from edgec.cli import COMMANDS
from tests.support.command import edgec
from tests.support.firmware import call
from tests.support.needs import CHECKOUT
from tests.support.samples import MATMUL_FILE, digits_model, matmul

A76 = ("--target", "cortex-a76")


def one_node(path, operator, shape=("batch", 3, "size"), name="x", **attributes):
    ports = [[helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, shape)] for each in (name, "y")]
    graph = helper.make_graph([helper.make_node(operator, [name], ["y"], **attributes)], "g", *ports)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from edgec.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    main([*words, "--help"], standalone_mode=False)
assert not (heavy := {{"numpy", "rich", "islpy", "llvmlite", "onnx", "paramiko"}} & set(sys.modules)), heavy"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_worker_imports_no_model_format():
    script = """
import sys, edgec.tuning.measuring
assert not (heavy := {"ml_dtypes", "onnx", "sklearn", "paramiko"} & set(sys.modules)), heavy"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_version_and_a_misspelt_command():
    assert edgec("--version").stdout == f"edgec {__version__}\n"
    assert "Did you mean compile?" in edgec("complie", status=2).stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help(name):
    command = importlib.import_module(f"edgec.cli.{name}").command
    assert all(param.help for param in command.params if param.param_type_name == "option")


def test_compile_checks_and_is_quiet_on_a_pipe(tmp_path):
    model = digits_model(tmp_path).rename(tmp_path / "my mod\xe8le.TFLITE")
    out = tmp_path / "new folder/\xe9"
    result = edgec("compile", model, "--board", "rpi4", "-o", out, "--check", "--emit")
    assert "For cortex-a72: code" in result.stdout and "exactly equal" in result.stdout and result.stderr == ""
    assert {"libmy_modele.a", "my_modele.h", "my_modele.json"} <= {path.name for path in out.iterdir()}
    stages = {path.name.partition(".")[2] for path in (out / "my_modele_emit").iterdir()}
    assert stages == {"py", "trace.json", "scheduled.py", "ll", "s"}

    manifest = json.loads(edgec("compile", model, "--board", "rpi4", "-o", out, "--json").stdout)
    assert {path.name for path in out.iterdir()} == {*manifest["files"], "my_modele.json"}


@pytest.mark.parametrize("spelling", ["2x3x8", "2,3,8", "2X3X8", "(2, 3, 8)", "[2,3,8]", "2\xd73\xd78"])
def test_shapes_may_be_spelt_in_any_usual_way(tmp_path, spelling):
    model = one_node(tmp_path / "m.onnx", "Relu", name="a=b:0")
    facts = json.loads(edgec("inspect", model, "--shape", f"a=b:0={spelling}", "--json").stdout)
    assert facts["outputs"][0]["shape"] == [2, 3, 8]


def test_run_classifies_a_digit(tmp_path):
    edgec("run", digits_model(tmp_path), *A76, "--input", tmp_path / "digits.npy", "-o", tmp_path / "scores.npz")
    assert np.load(tmp_path / "scores.npz")["probabilities"].argmax() == 2


@pytest.mark.parametrize(
    "words",
    [
        *("--input a.npy b.npy", "--input=a.npy b.npy", "--input a.npy --input b.npy", "-i B=b.npy a.npy"),
        *("-i named.npz", "-i ordered.npz"),
    ],
)
def test_run_and_bench_take_inputs_in_order_or_by_name(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    _, a, b, product = matmul()
    (tmp_path / "kernel.py").write_text(MATMUL_FILE)
    np.save("a.npy", np.asfortranarray(a))
    np.save("b.npy", b)
    np.savez("named.npz", B=b, A=a)
    np.savez_compressed("ordered.npz", a, b)
    edgec("run", *words.split(), "kernel.py:matmul", *A76, "-o", "c.npz")
    np.testing.assert_array_equal(np.load("c.npz")["C"], product)
    assert "Total" in edgec("bench", *words.split(), "kernel.py:matmul", *A76).stdout


@pytest.mark.parametrize(("given", "meant"), [("~", "home"), ("~no-such-user", "~no-such-user")])
def test_every_path_takes_a_tilde_alike(tmp_path, monkeypatch, given, meant):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (folder := tmp_path / meant).mkdir()
    (folder / "k.py").write_text(MATMUL_FILE)
    (folder / "r.jsonl").touch()
    np.savez(folder / "in.npz", *matmul()[1:3])
    build = f"{given}/k.py --board rpi5 --operators={given}/k.py --records={given}/r.jsonl".split()
    edgec("compile", *build, f"--output={given}/out")
    edgec("run", *build, f"--input={given}/in.npz", f"--output={given}/y.npz")
    edgec("records", "merge", f"{given}/r.jsonl", f"--output={given}/all.jsonl")
    assert {"out", "y.npz", "all.jsonl"} <= set(os.listdir(folder)) and os.listdir() == [meant]


@pytest.mark.parametrize("words", ["compile -o out", "tune --records r.jsonl"])
def test_ctrl_c_exits_130(monkeypatch, words):
    monkeypatch.setattr("edgec.driver.sources.Source.parse", mock.Mock(side_effect=KeyboardInterrupt))
    assert edgec(*words.split(), "k.py", *A76, status=130).stderr.endswith("Interrupted.\n")


def test_a_file_of_custom_operators_is_run_and_never_cached(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edgec.graph.custom._DEFINITIONS", {})
    model = one_node(tmp_path / "m.onnx", "Scale", shape=[4], domain="com.example")
    assert "com.example.Scale" in json.loads(edgec("inspect", model, "--json").stdout)["unsupported"]
    assert "--operators" in edgec("inspect", model).stdout
    np.save("x.npy", np.ones(4, ">f4"))
    for factor in (2, 3):
        (tmp_path / "operators.py").write_text(
            "import edgec\n@edgec.custom_operator('com.example.Scale')\n"
            f"def scale(node): return edgec.te.compute((4,), lambda i: node.inputs[0][i] * {factor})"
        )
        edgec("run", model, *A76, "--operators", "operators.py", "--input", "x.npy", "-o", "y.npz")
        assert (np.load("y.npz")["y"] == factor).all()


def test_inspect_shows_tensors_and_work(tmp_path):
    model = digits_model(tmp_path)
    text = edgec("inspect", model).stdout
    assert all(word in text for word in ("pixels", "1x64", "-128", "FULLY_CONNECTED", f"{64 * 48 + 48 * 10:,}"))
    assert "hidden0" in edgec("inspect", model, "--layers").stdout
    (tmp_path / "kernel.py").write_text(MATMUL_FILE)
    assert "prim_func" in edgec("inspect", tmp_path / "kernel.py", "--layers").stdout


def test_a_name_cannot_drive_the_terminal(tmp_path):
    model = one_node(tmp_path / "m.onnx", "Relu", shape=[4], name="\x1b]0;title\x07\n")
    assert r"\x1b]0;title\x07\n" in edgec("inspect", model).stdout
    (tmp_path / "warns.py").write_text("import warnings; warnings.simplefilter('always'); warnings.warn('\\x07')")
    assert r"Warning: \x07" in edgec("inspect", model, "--operators", tmp_path / "warns.py").stderr


def test_a_name_beyond_the_locale_is_escaped(tmp_path):
    model = one_node(tmp_path / "m.onnx", "Relu", shape=[4], name="\u5165")
    latin = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert r"\u5165" in call(sys.executable, "-m", "edgec", "inspect", model, env=latin)


def test_run_writes_through_a_link_and_into_a_pipe(tmp_path):
    words = ("run", digits_model(tmp_path), *A76, "--input", tmp_path / "digits.npy", "-o")
    (tmp_path / "link.npz").symlink_to("real.npz")
    edgec(*words, tmp_path / "link.npz")
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        edgec(*words, tmp_path / "pipe")
        assert pipe.read() == (tmp_path / "real.npz").read_bytes()


@pytest.mark.parametrize(
    ("words", "progress", "result"),
    [
        ("compile -o out --no-cache", b"Packing constants", b"Wrote libk.a"),
        ("tune --records r.jsonl --trials 0 --jobs 1", b"x the default", b"#  layer"),
    ],
)
def test_a_terminal_sees_progress_but_not_while_a_login_may_ask(tmp_path, words, progress, result):
    (tmp_path / "k.py").write_text(MATMUL_FILE)
    script = """
import os
from edgec.cli import main
from edgec.devices import connect
connect.open_device = lambda *_: os.write(2, b"Password: ") and connect.Emulator("cortex-a76")
main()"""
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", script, *words.split(), "k.py", "--board", "ssh://127.0.0.1"]
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(CHECKOUT)}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # EIO marks the end
            while chunk := terminal.read(4096):
                shown += chunk
        before, _, after = shown.partition(b"Password: ")
        assert b"\x1b" not in before and progress in after and process.stdout.read().startswith(result)


def test_targets_and_boards_agree():
    cores = [target["name"] for target in json.loads(edgec("targets", "--json").stdout)["targets"]]
    boards = json.loads(edgec("boards", "--json").stdout)["boards"]
    assert {board["target"] for board in boards} <= set(cores)
    assert all(core in edgec("targets").stdout for core in cores) and "rpi5" in edgec("boards").stdout


def test_doctor_says_how_to_get_what_is_absent(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    text = edgec("doctor").stdout
    assert "apt install qemu-user" in text and "edgec can compile" in text
    monkeypatch.setitem(sys.modules, "edgec.driver.compiler", None)
    assert not json.loads(edgec("doctor", "--json", status=1).stdout)["healthy"]
