"""The page of `--report`."""

from html.parser import HTMLParser
from itertools import pairwise

import onnx
from onnx import helper

import edgec
from edgec.driver.report.charts import tuning_curve
from edgec.driver.report.loops import inner_loop
from edgec.records import Curve
from tests.support.command import edgec as command
from tests.support.samples import MATMUL_FILE, digits_model


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def report(source, folder):
    library = edgec.compile(source, "cortex-a76", name="net")
    library.export(folder, report=True)
    return library, Page((folder / "net.html").read_text())


def test_the_page_shows_sizes_costs_memory_and_loops_and_loads_nothing(tmp_path):
    library, page = report(digits_model(tmp_path), tmp_path)
    assert f"{library.code_bytes + library.constant_bytes:,} bytes" in page.text
    for expected in ("Estimated cycles", "Of peak", "FULLY_CONNECTED", "3,072", "Memory plan", "sdot", "tensorize"):
        assert expected in page.text
    assert "48 bytes at" in page.text
    assert {link.removeprefix("#") for link in page.values("href")} == set(page.values("id"))
    assert not page.values("src")


def test_names_from_a_model_stay_text(tmp_path):
    names = ['"><script>alert(1)</script>', "</title></svg><img src=x onerror=alert(1)>", "' onmouseover='alert(1)"]
    nodes = [helper.make_node("Softmax", [a], [b]) for a, b in pairwise(names)]
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 9])] for name in names[::2]]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ports)), tmp_path / "model.onnx")
    _, page = report(tmp_path / "model.onnx", tmp_path)
    assert all(name in page.text for name in names)
    assert not {"script", "img"} & {tag for tag, _ in page.tags} and not page.values("onmouseover")


def test_records_are_used_named_and_drawn(tmp_path):
    kernel, records = tmp_path / "mm.py", tmp_path / "records.jsonl"
    kernel.write_text(MATMUL_FILE)
    edgec.tune(kernel, "cortex-a76", records=records, trials=3, jobs=1)
    records.write_text(records.read_text() + '{"edgec_record":1,"wor')
    for _ in ("built", "cached"):
        result = command("compile", kernel, "--target", "cortex-a76", "--records", records, "-o", tmp_path, "--report")
        assert "1 of 1 layers use a tuning record" in result.stdout and "Warning: " in result.stderr
        assert Page((tmp_path / "mm.html").read_text()).values("cx")


def test_a_curve_has_a_dot_for_each_trial_and_never_rises():
    page = Page(tuning_curve(Curve("seconds", 0.002, (0.003, 0.0015, 9.0, 0.001))))
    assert len(page.values("cx")) == 4 and min(map(float, page.values("cy"))) > 0
    depths = [float(point.split(",")[1]) for point in page.values("points")[1].split()]
    assert depths == sorted(depths) and depths[0] < depths[-1]


def test_the_inner_loop_is_the_innermost_that_multiplies_most():
    copy = [".LBB0_1:", "  ldr q0, [x0]", "  str q0, [x1]", "  subs x2, x2, #1", "  b.ne .LBB0_1"]
    hot = [".LBB0_3:", "  sdot v0.4s, v1.16b, v2.16b", "  cbnz x2, .LBB0_3"]
    outer = [".LBB0_2:", "  sdot v0.4s, v1.16b, v2.16b", *hot, "  b.ne .LBB0_2"]
    assert inner_loop("\n".join([*copy, *outer, "  ret"])) == hot
    assert inner_loop("  ret") == []
