import re
import shutil

import numpy as np

from tests.support.needs import need_shared


def test_the_python_of_the_design_runs_as_written(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", need_shared("DESIGN.md").read_text(), re.DOTALL)
    shutil.copy(need_shared("models/ad01_int8.tflite"), tmp_path / "model.tflite")
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    names = {"a": rng.integers(-128, 128, (37, 71), "int8"), "b": rng.integers(-128, 128, (71, 53), "int8")}

    exec(code, names)

    np.testing.assert_array_equal(names["c"], names["a"].astype("int32") @ names["b"])
    assert {"libmm.a", "mm.h", "mm.json"} <= {path.name for path in (tmp_path / "out").iterdir()}
    assert names["library"].target == "cortex-a76"
