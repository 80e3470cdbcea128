import json
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import psutil
import pytest

import edgec
from edgec.intrinsics.registry import registered_intrinsics, set_registered_intrinsics
from tests.support.command import edgec as command
from tests.support.samples import digits_model, matmul, scaled
from tests.support.ssh_server import wait_until
from tests.support.tuning import recorded, sampled_file, sampled_schedule

A76 = "cortex-a76"


def test_a_model_is_tuned_repeatably_and_a_compile_for_that_core_alone_uses_the_records(tmp_path):
    model, one, two = digits_model(tmp_path), tmp_path / "one.jsonl", tmp_path / "two.jsonl"
    tune = ("tune", model, "--target", A76, "--trials", 10, "--seed", 3)
    shown = command(*tune, "--records", one, "--jobs", 2).stdout
    assert "total" in shown and "estimates, not timings" in shown
    result = json.loads(command(*tune, "--records", two, "--jobs", 1, "--json").stdout)
    assert one.read_bytes() == two.read_bytes()
    assert result["trials"] == 10 == len({(trial.key, trial.kernel) for trial in recorded(one, "trial")})
    assert result["cost"] <= result["default_cost"] and result["unit"] == "estimated cycles"

    layers = sum(layer["calls"] for layer in result["layers"])
    build = ("compile", model, "-o", tmp_path / "out", "--records", one, "--check")
    assert f"{layers} of {layers} layers use a tuning record" in command(*build, "--target", A76).stdout
    other = command(*build, "--target", "cortex-a55")
    assert f"0 of {layers} layers" in other.stdout and "not used for 'cortex-a55'" in other.stderr


def test_a_schedule_with_sampling_primitives_is_searched_to_its_end_and_a_second_run_adds_nothing(tmp_path):
    path, sch = tmp_path / "r.jsonl", sampled_schedule()
    result = edgec.tune(sch, A76, records=path, trials=500, jobs=1)
    assert 25 <= result.trials < 30 and result.speedup > 1.5
    assert result.cost <= 1.005 * min(trial.cost for trial in recorded(path, "trial"))
    x = np.arange(192, dtype="int32")
    library = edgec.build(sch, A76, records=path)
    assert library.binary.entries[0].layers[0].tuned
    np.testing.assert_array_equal(library.run(x)[0], x * 3)

    before = path.read_bytes()
    again = edgec.tune(sch, A76, records=path, trials=result.trials, jobs=1)
    assert (again.new_trials, again.cost, path.read_bytes()) == (0, result.cost, before)


@pytest.mark.parametrize(
    "body",
    ["ret void", "%far = getelementptr i8, ptr %y, i64 4096\nstore volatile i32 0, ptr %far\nret void"],
    ids=["skips its work", "writes out of bounds"],
)
def test_a_planted_wrong_candidate_is_reported_and_never_chosen(tmp_path, request, body):
    intrinsics = registered_intrinsics()
    request.addfinalizer(lambda: set_registered_intrinsics(intrinsics))
    operands = [((37,), "int32", "read"), ((37,), "int32", "write")]
    edgec.register_intrinsic("idle", operands=operands, llvm_ir=f"define void @idle(ptr %x, ptr %y) {{\n{body}\n}}")

    def space(sch):
        (loop,) = sch.get_loops("y")
        if sch.sample_categorical(["honest", "planted"]) == "planted":
            sch.tensorize(loop, "idle")

    path, program = tmp_path / "r.jsonl", scaled()
    with pytest.warns(UserWarning, match="WRONG RESULT"):
        result = edgec.tune(program, A76, records=path, schedule=space, jobs=1)
    (wrong,) = recorded(path, "wrong")
    assert result.wrong == 1 and "idle" in json.dumps(wrong.trace)
    values = np.arange(37, dtype="int32")
    np.testing.assert_array_equal(edgec.build(program, A76, records=path).run(values)[0], values * 3)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
def test_a_run_that_is_ended_leaves_no_process_and_resumes(tmp_path, ending):
    path = tmp_path / "r.jsonl"
    words = ["tune", sampled_file(tmp_path), "--target", A76, "--records", path, "--trials", "24", "--jobs", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "edgec", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tuner:
        wait_until(lambda: len(recorded(path, "trial")) >= 2, 120)
        children = psutil.Process(tuner.pid).children(recursive=True)
        tuner.send_signal(ending)
        errors = tuner.communicate()[1]
    assert "Traceback" not in errors and tuner.returncode == (130 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not any(map(is_alive, children)))

    saved = recorded(path, "trial")
    assert len(saved) < 24 and not recorded(path, "failed")
    assert json.loads(command(*words, "--json").stdout)["new_trials"] == 24 - len(saved)
    trials = recorded(path, "trial")
    assert trials[: len(saved)] == saved and len({trial.kernel for trial in trials}) == 24


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_script_without_a_main_guard_runs_once_and_its_rule_is_searched(tmp_path):
    script = """
        import edgec
        from tests.support.samples import scaled
        print("started")

        def rule(sch, block, target, choose):
            print("a rule may print")
            sizes = [2, 3, 5]
            sch.unroll(sch.split(sch.get_loops(block)[0], [None, sizes[choose("size", sizes, 0)]])[1])
            return True

        print(edgec.tune(scaled(), "cortex-a76", records=RECORDS, rules=[rule], jobs=1).speedup)
    """
    path = tmp_path / "r.jsonl"
    (tmp_path / "script.py").write_text(textwrap.dedent(script).replace("RECORDS", repr(str(path))))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    shown = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
    assert shown.stdout.split() == ["started", "1.0"], shown.stderr
    assert sorted(trial.decisions["size"] for trial in recorded(path, "trial")) == [2, 3, 5]


def test_a_fault_in_the_users_function_names_its_line(tmp_path):
    with pytest.raises(edgec.UsageError, match=r"<lambda> raised ZeroDivisionError at line \d+"):
        edgec.tune(scaled(), A76, records=tmp_path / "r.jsonl", schedule=lambda sch: 1 / 0, jobs=1)


def test_time_ends_a_run_with_constants_threads_and_given_inputs(tmp_path):
    program, a, b, product = matmul()
    settings = {"records": tmp_path / "r.jsonl", "constants": {"B": b}, "threads": 2}
    assert edgec.tune(program, A76, trials=2, inputs=[a], jobs=1, **settings).trials == 2
    assert edgec.tune(program, A76, trials=10**6, seconds=1e-9, jobs=1, **settings).new_trials == 0
    library = edgec.build(program, A76, **settings)
    assert library.binary.entries[0].layers[0].tuned
    np.testing.assert_array_equal(library.run(a, parallel=True)[0], product)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--time", "soon"], "Write 90s"),
        (["--trials", "-1"], "not in the range"),
        (["--jobs", "0"], "jobs must be"),
        (["--rule", "rules.py"], "FILE.py:function"),
        (["--records", "scale.py"], "not a file of tuning records"),
        (["--records", "scale.py/r.jsonl"], "cannot write records"),
        (["--target", "cortex-a67"], "Did you mean"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    source = sampled_file(tmp_path)
    before = source.read_bytes()
    assert message in command("tune", source, "--target", A76, "--records", "r.jsonl", *words, status=2).stderr
    assert list(tmp_path.iterdir()) == [source] and source.read_bytes() == before
