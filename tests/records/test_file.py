import codecs
import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from edgec.errors import UsageError
from edgec.records import Records, file
from edgec.records.file import append, parse, read, rewrite
from edgec.records.record import Key, Record
from tests.support.record_fuzzing import is_used


def trial(number):
    key = Key("w", "cortex-a76", 1, 1)
    return Record(
        key, "trial", "estimate", layer="caf\u00e9\n", cost=number + 1.0, default_cost=9.0, trace={"n": number}
    )


def text(*numbers):
    return "".join(trial(number).line + "\n" for number in numbers)


def numbers(contents):
    return [record.trace["n"] for record in contents.records]


def test_a_file_cut_anywhere_loses_only_its_last_line_and_can_be_joined_or_added_to(tmp_path):
    whole, path = text(0, 1).encode(), tmp_path / "r.jsonl"
    first, second = len(text(0)) - 1, len(whole) - 1
    for size in range(len(whole)):
        kept = [0] * (size >= first) + [1] * (size >= second)
        assert numbers(parse(whole[:size], "r")) == kept
        assert numbers(parse(whole[:size] + text(2).encode(), "r")) == [*kept, 2]
        if size % 17 == 0:
            path.write_bytes(whole[:size])
            append(path, [trial(3)])
            assert path.read_text().splitlines()[-1] == trial(3).line


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_saved_on_windows_are_read_joined_and_added_to(tmp_path, encoding):
    def saved(*some):
        mark = codecs.BOM_UTF16_BE if encoding == "utf-16-be" else b""
        return mark + text(*some).replace("\n", "\r\n").encode(encoding)

    contents = parse(saved(0, 1) + saved(2) + text(3).encode(), "r")
    assert (contents.records, contents.damaged_lines) == ([trial(n) for n in range(4)], [])
    path = tmp_path / "r.jsonl"
    path.write_bytes(saved(0))
    append(path, [trial(1)])
    decoded = path.read_text(encoding.removesuffix("-be"))
    assert [json.loads(line)["trace"]["n"] for line in decoded.splitlines()] == [0, 1]


def test_a_line_is_the_same_record_however_it_is_spaced_or_ordered():
    sorted_line = json.dumps(json.loads(trial(0).line), sort_keys=True)
    assert numbers(parse(f"{text(0)}{sorted_line}\n\n{text(0, 1)}".encode(), "r")) == [0, 1]


@pytest.mark.parametrize("value", [None, 0, -1, "", [], {}, True, 1e999, [[]]], ids=repr)
def test_whatever_is_read_as_a_record_can_be_written_and_read_again(value):
    whole = json.loads(trial(0).line)
    for name in whole:
        found = parse(f"{text(1)}{json.dumps(whole | {name: value})}".encode(), "r").records
        assert parse("\n".join(record.line for record in found).encode(), "r").records == found


def test_writers_and_a_rewriter_at_once_lose_nothing(tmp_path):
    path = tmp_path / "r.jsonl"
    script = """
import sys, pathlib
from edgec.records.file import append
from edgec.records.record import Key, Record
for n in range(int(sys.argv[2]), 120, 2):
    record = Record(Key("w", "c", 1, 1), "trial", "board", cost=1.0, default_cost=1.0, trace={"n": n, "_": "x" * 9000})
    append(pathlib.Path(sys.argv[1]), [record])
    print(flush=True)
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, path, start], stdout=subprocess.PIPE) for start in "01"]
    with writers[0], writers[1]:
        for _ in range(20):
            writers[0].stdout.readline()
            rewrite(path, lambda contents: contents)
        assert [writer.wait() for writer in writers] == [0, 0]
    contents = read(path)
    assert (sorted(numbers(contents)), contents.damaged_lines) == (list(range(120)), [])


def test_newer_records_are_skipped_with_a_note_and_survive_a_rewrite(tmp_path):
    path = tmp_path / "r.jsonl"
    newer_trace = replace(trial(1), key=trial(1).key._replace(trace_version=99))
    path.write_text(f'{{"edgec_record":2,"shape":"new"}}\n{newer_trace.line}\n{text(0)}broken\n')
    damaged, newer = Records.load(path).notes
    assert "line 4" in damaged and "2 record(s) of a newer format" in newer
    rewrite(path, lambda contents: contents)
    assert '"shape":"new"' in path.read_text() and "broken" not in path.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x1c\0\0\0TFL3" + bytes(range(256)), "not a file of tuning records"),
        (b"<!DOCTYPE html>\n<html></html>\n", "not a file of tuning records"),
        (b'{"name": "kws"}\n', "not a file of tuning records"),
        (b'{\n  "name": "kws"\n}\n', "not a file of tuning records"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, content, message):
    path = tmp_path / "r.jsonl"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        rewrite(path, lambda contents: contents)
    assert path.read_bytes() == content and len(list(tmp_path.iterdir())) == 1


def test_unusable_paths_are_named(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"absent\.jsonl does not exist"):
        read(tmp_path / "absent.jsonl")
    with pytest.raises(UsageError, match="not a regular file"):
        append(tmp_path, [])
    (tmp_path / "r").write_text(text(0))
    with pytest.raises(UsageError, match="cannot write records"):
        append(tmp_path / "r" / "r.jsonl", [])
    monkeypatch.setattr(file, "MAX_FILE_BYTES", 10)
    with pytest.raises(UsageError, match="the limit for tuning records"):
        read(tmp_path / "r")


def test_fuzzed_files_are_refused_or_give_correct_schedules():
    outcomes = Counter(map(is_used, range(80)))
    assert outcomes[True] > 10 and outcomes[False] > 0
