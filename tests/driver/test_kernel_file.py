"""`kernel.py[:function]`."""

import pytest

import edgec
from edgec.driver.sources import load_source
from tests.support.samples import MATMUL_FILE

SCHEDULED = MATMUL_FILE + "import edgec\nsch = edgec.Schedule(matmul)\n"


def load(tmp_path, text, suffix=""):
    (tmp_path / "my kernels.py").write_text(text)
    return load_source(f"{tmp_path}/my kernels.py{suffix}")


@pytest.mark.parametrize(
    ("text", "suffix", "found"),
    [
        (MATMUL_FILE + "alias = matmul\n_private = te.create_prim_func([A, B, C])", "", {"matmul": "PrimFunc"}),
        (SCHEDULED, "", {"matmul": "Schedule"}),
        (SCHEDULED, ":matmul", {"matmul": "PrimFunc"}),
        (SCHEDULED, ":sch,matmul", {"sch": "Schedule", "matmul": "PrimFunc"}),
        (SCHEDULED + "other = edgec.Schedule(matmul)", "", {"sch": "Schedule", "other": "Schedule"}),
        (MATMUL_FILE + "def make(): return matmul", ":make", {"make": "PrimFunc"}),
        (MATMUL_FILE + "if __name__ == '__main__': raise SystemExit(1)", "", {"matmul": "PrimFunc"}),
    ],
)
def test_which_kernels_a_file_gives(tmp_path, text, suffix, found):
    assert {name: type(kernel).__name__ for name, kernel in load(tmp_path, text, suffix).items()} == found


def test_a_file_may_import_its_neighbours_and_print(tmp_path, capsys):
    (tmp_path / "neighbour_of_kernels.py").write_text(MATMUL_FILE)
    assert list(load(tmp_path, "from neighbour_of_kernels import matmul\nprint('hello')")) == ["matmul"]
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("", "", "defines no kernel"),
        (MATMUL_FILE, ":matmull", "Did you mean matmul"),
        (MATMUL_FILE, ":A", "A gives a Tensor"),
        ("\n\n1 / 0", "", r"py:3: ZeroDivisionError"),
        ("def f(:", "", "SyntaxError.*line 1"),
        ("\0", "", "null bytes"),
        ("import sys\nsys.exit(3)", "", "py:2: SystemExit"),
        ("from edgec import te\nte.placeholder((2,), 'int7')", "", "py:2: .*int7"),
        ("def make(size): pass", ":make", "missing 1 required positional argument"),
    ],
)
def test_a_mistake_names_the_file(tmp_path, text, suffix, message):
    with pytest.raises(edgec.EdgecError, match=message) as caught:
        load(tmp_path, text, suffix)
    assert "my kernels.py" in str(caught.value)
