"""Runs the Python and shell snippets of the README and the manual, and follows their links.

A page's snippets run in order, in one folder. Above a fence, `<!-- file: NAME -->` saves the snippet instead, and
`<!-- not run: REASON -->` skips it.
"""

import os
import re
import shutil
import sys
import sysconfig
import textwrap

import pytest

from tests.support.camera import assert_the_camera_loop_runs, camera_model
from tests.support.firmware import call
from tests.support.needs import CHECKOUT, need_shared, need_tool
from tests.support.samples import digits_model

PAGES = {
    str(path.relative_to(CHECKOUT)): path for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
}
FENCE = re.compile(r"(?:<!-- ([^\n]*?) -->\s*?)?^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
TOOLS = re.compile(r"\b(?:aarch64-linux-gnu-[a-z+]+|qemu-aarch64|qemu-system-aarch64|cmake|pkg-config)(?= )")


CAMERA = "docs/camera.md"


def steps(page, folder):
    """The page as Python statements. Each Python snippet is a file, because `prim_func` reads its source."""
    for number, (marker, language, text) in enumerate(FENCE.findall(page.read_text(encoding="utf-8"))):
        text = textwrap.dedent(text)
        if marker.startswith("file: "):
            yield f"open({marker.removeprefix('file: ')!r}, 'w').write({text!r})"
        elif language in ("python", "sh") and not marker.startswith("not run"):
            for tool in TOOLS.findall(text):
                need_tool(tool)
            if "../shared" in text:
                need_shared("models")
            if language == "sh":
                yield f"__import__('subprocess').run(['bash', '-e', '-o', 'pipefail', '-c', {text!r}], check=True)"
            else:
                (folder / f"snippet{number}.py").write_text(text)
                yield f"exec(compile({text!r}, {str(folder / f'snippet{number}.py')!r}, 'exec'))"


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if "```" in page.read_text(encoding="utf-8")])
def test_the_snippets_run(tmp_path, name):
    folder = tmp_path / "work"
    for part in ("examples", "runtime_c"):
        shutil.copytree(CHECKOUT / part, folder / part)
    (tmp_path / "shared").symlink_to(CHECKOUT.parent / "shared")
    digits_model(folder)
    if name == CAMERA:
        camera_model(folder)
    (tmp_path / "page.py").write_text("\n".join(steps(PAGES[name], tmp_path)))
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    call(sys.executable, tmp_path / "page.py", cwd=folder, env=os.environ | {"PATH": path, "PYTHONPATH": str(CHECKOUT)})
    if name == CAMERA:
        assert_the_camera_loop_runs(folder)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[name].read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [name for name in PAGES if name != "README.md" and f"]({name})" not in readme] == []
