from contextlib import closing

import pytest

import edgec
from edgec.devices.pool import BoardPool
from edgec.records import Records
from edgec.target import load_target
from edgec.tuning.judging import Subject
from edgec.tuning.session import Budget, Session
from edgec.tuning.space import Space
from edgec.workers import Pool
from tests.support.ssh_server import SshServer
from tests.support.tuning import PretendBoard, recorded, sampled_schedule

A76 = load_target("cortex-a76")


@pytest.fixture(scope="module")
def builder():
    with closing(Pool(1)) as opened:
        yield opened


def tune_on(boards, builder, path, trials):
    sch = sampled_schedule()
    subject = Subject("scale", ("kernel",), Space(sch.original, A76, own=sch.trace), sch.original)
    with BoardPool(boards) as pool:
        records = Records.load(path) if path.exists() else Records()
        return Session([subject], pool, builder, path, records, Budget(trials, None)).run()


def test_each_board_is_held_against_its_own_default(tmp_path, builder):
    path = tmp_path / "r.jsonl"
    result = tune_on([PretendBoard("fast", 3e9), PretendBoard("slow", 1e9)], builder, path, 12)
    assert result.unit == "seconds" and result.speedup > 1.5
    defaults = {trial.device: trial.default_cost for trial in recorded(path, "trial")}
    assert defaults["slow"] / defaults["fast"] == pytest.approx(3, rel=0.01)


def test_a_lucky_timing_is_not_believed_and_the_boards_verdict_outranks_the_estimates(tmp_path, builder):
    path, sch = tmp_path / "r.jsonl", sampled_schedule()
    assert edgec.tune(sch, A76.name, records=path, trials=4, jobs=1).speedup > 1
    board = PretendBoard("odd")

    def only_the_default_is_fast(seconds, is_first_sight):
        default = board.timed[0][1] / board.hertz if board.timed else seconds
        return default if seconds == default else default / 2 if is_first_sight else default * 2

    board.distort = only_the_default_is_fast
    result = tune_on([board], builder, path, 6)
    assert min(each.relative_cost for each in recorded(path, "trial") if each.method == "board") < 0.6
    assert result.speedup == 1
    assert Records.load(path).schedule_for(sch.original, A76).trace == sch.trace
    default, *others = board.timed[-4:]
    assert default == board.timed[0] and len({default, *others}) == 4  # the last turn of the last contest


def test_two_ssh_boards_share_the_work_and_one_may_die(tmp_path, request):
    servers = [SshServer(kind, tmp_path / kind) for kind in ("sshd", "dropbear")]
    for server in servers:
        request.addfinalizer(server.stop)
    boards = [server.board_file(tmp_path / f"{server.kind}.toml") for server in servers]
    path, sch = tmp_path / "r.jsonl", sampled_schedule()

    def kill_one_midway(result):
        if len({trial.device for trial in recorded(path, "trial")}) == 2:
            servers[0].stop()

    with pytest.warns(UserWarning, match="a board was lost"):
        result = edgec.tune(sch, A76.name, board=boards, records=path, trials=24, jobs=1, progress=kill_one_midway)
    trials = recorded(path, "trial")
    assert len(trials) == 24 and "dropbear" in trials[-1].device and result.speedup > 1.5

    # The boards are emulated, so their wall time must have had no part in the choice.
    edgec.tune(sch, A76.name, records=tmp_path / "local.jsonl", trials=24, jobs=1)
    assert result.method == "estimate"
    assert [each.cost for each in trials] == [each.cost for each in recorded(tmp_path / "local.jsonl", "trial")]
