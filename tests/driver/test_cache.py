"""The build cache gives the same bytes, and only for the same build."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgec
from edgec.driver import cache, pipeline
from tests.support.samples import MATMUL_FILE, digits_model


@pytest.fixture
def links(monkeypatch, tmp_path):
    """Grows by one with each real build."""
    made, link = [], pipeline.link
    monkeypatch.setenv("EDGEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(pipeline, "link", lambda *arguments: made.append(1) or link(*arguments))
    return made


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "kernel.py").write_text(MATMUL_FILE)
    return tmp_path / "kernel.py"


def build(source, target="cortex-a76", **options):
    return edgec.compile(source, target, cache=True, **options)


def test_an_unchanged_rebuild_compiles_nothing_and_writes_the_same(tmp_path, links):
    model, outputs = digits_model(tmp_path), []
    for folder in ("first", "second"):
        library = build(model)
        paths = library.export(tmp_path / folder, report=True, emit=True, self_test=True)
        outputs.append((library.binary, library.check(), [path.read_bytes() for path in paths]))
    assert outputs[0] == outputs[1] and len(links) == 1


def test_any_change_is_a_miss(tmp_path, kernel, links, monkeypatch):
    records = tmp_path / "records.jsonl"
    records.touch()
    build(kernel)
    build(kernel, "cortex-a55")
    build(kernel, name="other")
    build(kernel, threads=2)
    build(kernel, records=records)
    records.write_text("\n")
    build(kernel, records=records)
    kernel.write_text(MATMUL_FILE.replace("7", "6"))
    build(kernel)
    monkeypatch.setattr(cache, "_compiler_digest", lambda: "an edited compiler")
    build(kernel)
    assert len(links) == 8


def test_data_that_a_kernel_file_reads_is_part_of_the_key(tmp_path, kernel, links):
    weights = f'B = te.constant(__import__("numpy").load("{tmp_path}/b.npy"), name="B")\nk ='
    kernel.write_text(MATMUL_FILE.replace("k =", weights).replace("[A, B, C]", "[A, C]"))
    for value in (1, 2):
        np.save(tmp_path / "b.npy", np.full((12, 7), value, "int8"))
        assert (build(kernel).run(np.ones((5, 12), "int8"))[0] == 12 * value).all()


def test_external_data_is_part_of_the_key(tmp_path, links):
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4])] for name in "xy"]
    weights = numpy_helper.from_array(np.zeros(4, "float32"), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", *ports, [weights])
    model = tmp_path / "model.onnx"
    onnx.save(helper.make_model(graph), model, save_as_external_data=True, location="w.bin", size_threshold=0)
    for value in (1, 2, 2):
        np.full(4, value, "float32").tofile(tmp_path / "w.bin")
        assert (build(model).run(np.zeros(4, "float32"))[0] == value).all()
    assert len(links) == 2


def test_a_damaged_cache_is_only_a_miss(tmp_path, kernel, links):
    expected = build(kernel).binary
    (entry,) = (tmp_path / "cache/builds").iterdir()
    good = entry.read_bytes()
    for damaged in (b"", good[:-9], good[:500] + bytes([good[500] ^ 1]) + good[501:]):
        entry.write_bytes(damaged)
        assert build(kernel).binary == expected and entry.read_bytes() == good
    entry.unlink()
    entry.mkdir()
    assert build(kernel).binary == expected and len(links) == 5


def test_a_cache_that_cannot_be_made_is_done_without(kernel, monkeypatch):
    monkeypatch.setenv("EDGEC_CACHE_DIR", str(kernel / "cache"))
    assert build(kernel).name == "kernel"


def test_the_entries_used_least_recently_make_room(tmp_path, links, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2500)
    for number in range(5):
        cache.BuildCache(lambda number=number: [number]).remember("part", lambda: {"file": bytes(1000)})
    assert len(list((tmp_path / "cache/builds").iterdir())) == 2
