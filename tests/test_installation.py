"""edgec installed outside the checkout, with no compiler or QEMU on PATH.

Dependencies come from the environment of the test, so that nothing is downloaded.
"""

import shutil
import site
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.firmware import call
from tests.support.needs import CHECKOUT, missing, need_module, need_tool
from tests.support.samples import digits_model

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


@pytest.fixture
def repository(tmp_path):
    """A git repository of the checkout's files as they are now, committed or not."""
    git, folder = need_tool("git"), tmp_path / "repository"
    for module in ("pip", "hatchling", "ziglang"):
        need_module(module)
    if not (CHECKOUT / ".git").exists():
        missing("the checkout is not a git repository")
    for name in call(git, "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Test"]):
        call(git, *settings, *words, cwd=folder)
    return folder


def install(folder: Path, requirement: object) -> Path:
    """Returns the `edgec` command of a new virtual environment."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    call(
        *PIP, "--python", folder / "bin/python", "install", *OFFLINE, "--ignore-installed", "--no-compile", requirement
    )
    assert call(folder / "bin/python", "-Ic", "import edgec; print(edgec.__file__)").startswith(str(packages))
    return folder / "bin/edgec"


def test_a_wheel_and_a_git_url_both_compile_and_give_the_same_bytes(tmp_path, repository):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    carried = set(zipfile.ZipFile(wheel).namelist())
    assert {
        "edgec/py.typed",
        "edgec/_data/runtime_c/built/runner",
        "edgec/_data/runtime_c/pool/edgec_pool.c",
    } <= carried

    commands = [install(tmp_path / "from_wheel", wheel), install(tmp_path / "from_git", f"git+file://{repository}")]
    shutil.rmtree(repository)
    outputs = []
    for seed, command in enumerate(commands):
        home = command.parents[1]
        how = {"cwd": home, "env": {"PATH": "", "HOME": str(home), "PYTHONHASHSEED": str(seed)}}
        extras = ("--check", "--report", "--emit", "--example", "--self-test")
        assert "Check passed" in call(
            command, "compile", digits_model(home), "--board", "rpi5", "-o", "out", *extras, **how
        )
        outputs.append({path.name: path.read_bytes() for path in (home / "out").rglob("*") if path.is_file()})
    assert outputs[0] == outputs[1]
