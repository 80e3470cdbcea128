import re
import runpy

import pytest

from edgec import script as T
from tests.support.needs import CHECKOUT

# What each example is there to show, as it appears in the assembly.
SHOWS = {
    "attention": r"fmla\s+v",
    "bit_serial": r"cnt\s+v\d+\.16b",
    "block_sparse": r"fmla\s+v.*\.s\[\d\]",
    "lstm_wavefront": r"fdiv\s+v",
    "matmul": r"sdot\s+v.*\.4b\[3\]",
    "opaque_microkernel": r"fmul\s+v.*\.s\[0\]",
    "stencil": r"fmul",
    "triangular_solve": r"fdiv\s+v",
}


@pytest.mark.parametrize("path", sorted((CHECKOUT / "examples/kernels").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    names = runpy.run_path(str(path), run_name="__main__")  # which compares its result with NumPy's
    assert "NumPy" in capsys.readouterr().out
    library = names["library"]
    assert re.search(SHOWS[path.stem], library.assembly)
    assert T.to_script(T.from_source(library.script)).strip() == library.script.strip()
