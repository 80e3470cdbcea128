from dataclasses import replace
from pathlib import Path

import pytest

from edgec.devices.board import Board, SshSettings, board_names, format_board, load_board
from edgec.errors import UsageError

FIXTURE = Path(__file__).parent / "fixtures/board_v1.toml"


def test_version_1_loads_and_is_written_back_unchanged():
    board = load_board(FIXTURE)
    assert (board.target, board.ssh.launcher, board.timing.cpus) == ("cortex-a76", ("taskset", "c"), (3, 2))
    assert not board.emulated
    assert sorted(format_board(board).splitlines()) == sorted(FIXTURE.read_text().splitlines())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows(tmp_path, encoding):
    (tmp_path / FIXTURE.name).write_text(FIXTURE.read_text(), encoding=encoding, newline="\r\n")
    assert load_board(tmp_path / FIXTURE.name) == load_board(FIXTURE)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_in_the_windows_code_page(tmp_path, newline):
    (tmp_path / "b.toml").write_text('description = "Zo\xeb"\ntarget = "cortex-a53"', "cp1252", newline=newline)
    assert load_board(tmp_path / "b.toml").description == "Zo\xeb"


def test_any_text_survives_writing(tmp_path):
    board = Board("b", "cortex-a53", description='a "b"\n[ssh]\\ \x7f\x01 é \N{GRINNING FACE}')
    (tmp_path / "b.toml").write_text(format_board(board), encoding="utf-8")
    assert load_board(tmp_path / "b.toml") == board


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "b.toml").write_text('[ssh]\nhost = "127.0.0.1"\nkey = "keys/pi"')
    assert load_board(tmp_path / "b.toml").ssh.key == str(tmp_path / "keys/pi")


@pytest.mark.parametrize("name", board_names())
def test_profiles_name_a_core_and_no_host(name):
    board = load_board(name)
    assert board.target and board.cores and board.description and board.ssh is None


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("ssh://pi@Pi5.local:2222", SshSettings("Pi5.local", 2222, "pi")),
        ("ssh://alias/", SshSettings("alias")),
        ("ssh://a%40b@[::1]:22", SshSettings("::1", 22, "a@b")),
        ("ssh://[::1]", SshSettings("::1")),
    ],
)
def test_addresses(url, settings):
    assert load_board(url).ssh == settings


def test_a_launcher_that_is_an_emulator_marks_the_board():
    board = load_board("ssh://127.0.0.1")
    for change in ({"launcher": ("nice", "/usr/bin/qemu-aarch64-static")}, {"emulated": True}):
        assert replace(board, ssh=replace(board.ssh, **change)).emulated


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("rpi-5", "Did you mean 'rpi5'"),
        ("pi@pi5.local", "Did you mean ssh://pi@pi5.local"),
        ("pi5.local", "Did you mean ssh://pi5.local"),
        ("cortex-a76", "is a core, not a board.*--target cortex-a76"),
        (5, "not a int"),
        ("none.toml", "cannot read the board file"),
        ("none.TOML", "cannot read the board file"),
        ("/dev/zero", "at most 1 MiB"),
        ("ssh://", "cannot read the board's address"),
        ("ssh://pi:99999", "cannot read the board's address"),
        ("http://pi", "cannot read the board's address"),
        ("ssh://pi:secret@pi", "^a board's address must not hold a password"),
    ],
)
def test_bad_names(spec, message):
    with pytest.raises(UsageError, match=message):
        load_board(spec)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('traget = "cortex-a76"', "Did you mean 'target'"),
        ('[ssh]\nhots = "a"', r"'hots' in \[ssh\]. Did you mean 'host'"),
        ('[ssh]\nhost = "a"\ncores = 4', "belongs above the first table"),
        ('target = "a76"', "Did you mean cortex-a76"),
        ("cores = 4", "needs a target"),
        ('target = "cortex-a76"\ncores = true', "cores must be a whole number"),
        ('[ssh]\nhost = "a"\nlauncher = "qemu-aarch64 -cpu max"', "must be a list of words"),
        ('[ssh]\nuser = "pi"', "needs a host"),
        ('emulator = "builtin"\n[ssh]\nhost = "a"', "either an emulator or"),
        ('target = "cortex-a76"\n[timing]\ntime_limit = nan', "time_limit in .timing. must be"),
        ("version = 2\nnew = 1", "Upgrade edgec"),
        ("target = cortex", "is not a TOML file.*in 'target = cortex'. Write key = "),
        ('cores = 4\ntarget = "cortex', "in 'target = .cortex'"),
        ('target =\xa0"cortex-a76"', "plain spaces"),
        ("target = \u201ccortex-a76\u201d", "straight quotes"),
        ('[ssh]\nkey = "C:\\Users\\me"\n', "line 2.*single quotes"),
        ('target = "rpi5"', "is a board, not a core. Its core is cortex-a76"),
        *((f'[ssh]\nhost = "{host}"', "set user and port") for host in ("pi@a", "ssh://a", "a:22")),
        ("TFL3\0", "not a board file"),
        pytest.param("a = " + "[" * 5000, "nest too deeply", id="nesting"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "b.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        load_board(tmp_path / "b.toml")
