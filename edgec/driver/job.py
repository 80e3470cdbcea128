"""One build. Each product is made when it is first asked for, so that a cached one costs neither time nor imports."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edgec.driver.cache import BuildCache, Files
from edgec.driver.options import Options
from edgec.errors import UsageError
from edgec.ir.binary import Binary, ObjectFile
from edgec.ir.gpu import GpuCode
from edgec.package.manifest import entry_fields, read_entry
from edgec.package.signature import inputs_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from edgec.driver.arrays import GivenArray
    from edgec.driver.kernels import Kernels
    from edgec.driver.pipeline import Compilation
    from edgec.graph.model import Graph


class Job:
    def __init__(
        self,
        load: Callable[[], Graph | Kernels],
        options: Options,
        constants: Mapping[str, ArrayLike] | None = None,
        cache: BuildCache | None = None,
        model: Path | None = None,
    ) -> None:
        self._model = model  # the file, if its format's own runtime would compute the same
        self._load = load
        self.options = options
        self._constants = constants or {}
        self._cache = cache or BuildCache(lambda: None)
        self._warnings: list[str] = []
        files = self._cache.remember("binary", self._freeze)
        self.binary, self.notes = _thaw(files)
        self.scalar_notes: dict[str, list[str]] = json.loads(files["scalar"])  # by the kernels' symbols

    @cached_property
    def _subject(self) -> Graph | Kernels:
        self.options.progress("Reading", 0, 0)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            subject = self._load()
        self._warnings = list(dict.fromkeys(str(each.message) for each in caught))  # a cached build repeats them
        return subject

    @cached_property
    def compilation(self) -> Compilation:
        subject = self._subject  # a bad file is refused before the compiler is even imported
        from edgec.driver.pipeline import compile_graph, compile_kernels

        if isinstance(subject, dict):
            return compile_kernels(subject, self._constants, self.options)
        from edgec.images.frames import with_frame_views

        compilation = compile_graph(subject, self.options)
        return replace(compilation, binary=with_frame_views(compilation.binary, subject))

    def require_fixed_work(self) -> None:
        from edgec.driver.kernels import require_fixed_work

        if isinstance(self._subject, dict):
            require_fixed_work(self._subject, self._constants)

    def check(self, inputs: Sequence[GivenArray] = (), runtime: bool = False) -> str:
        def make() -> Files:
            return {"verdict": self._check(inputs, runtime).encode()}

        return (make() if inputs or runtime else self._cache.remember("check", make))["verdict"].decode()

    def _check(self, inputs: Sequence[GivenArray], runtime: bool) -> str:
        from edgec.driver.arrays import match_inputs
        from edgec.driver.checking import check_kernels
        from edgec.driver.model_check import ModelCheck
        from edgec.runtimes.native import open_runtime

        subject, entries = self._subject, self.binary.entries
        if inputs and isinstance(subject, dict) and len(entries) > 1:
            raise UsageError(f"inputs are for one entry, and there are {len(entries)}. Check each by itself.")
        given = match_inputs(inputs_of(entries[0]), inputs) if inputs else None
        if runtime and self._model is None:
            raise UsageError("only a model, with its own inputs, can be checked against a runtime. Leave that out.")
        if isinstance(subject, dict):
            return check_kernels(subject, self._constants, self.binary, self.options, given)
        native = open_runtime(self._model, exact=True) if runtime and self._model else None
        for index in range(1, len(entries)):
            ModelCheck(subject, self.compilation, self.options, None, index).run(None)
        return ModelCheck(subject, self.compilation, self.options, native).run(given)

    def self_test(self) -> Files:
        def make() -> Files:
            from edgec.driver.checking import known_answers
            from edgec.package.programs import write_self_test

            kernels = list(self._subject.values()) if isinstance(self._subject, dict) else []
            answers = known_answers(self.binary, kernels, self.options)
            return {f"{self.binary.name}_selftest.c": write_self_test(self.binary, answers).encode()}

        return self._cache.remember("selftest", make)

    def stages(self) -> Files:
        def make() -> Files:
            from edgec.driver.stages import stage_files

            return stage_files(self.compilation, self.options)

        return self._cache.remember("stages", make)

    def report(self) -> Files:
        def make() -> Files:
            from edgec.driver.report.page import write_report

            return {f"{self.binary.name}.html": write_report(self.compilation, self.options).encode()}

        return self._cache.remember("report", make)

    def _freeze(self) -> Files:
        binary, records = self.compilation.binary, self.compilation.records
        objects = [*binary.objects, *([binary.probes] if binary.probes else [])]
        facts = {
            "name": binary.name,
            "target": binary.target,
            "features": sorted(binary.features),
            "entries": [entry_fields(entry) for entry in binary.entries],
            "objects": [(file.name, file.from_user) for file in objects],
            "archived": len(binary.objects),
            "notes": [*self._warnings, *self.compilation.notes, *([] if records is None else records.notes)],
        }
        scalar = json.dumps({unit.kernel.symbol: unit.kernel.scalar_notes for unit in self.compilation.units}).encode()
        return {
            "facts": json.dumps({**facts, "gpu": binary.gpu and binary.gpu.facts()}).encode(),
            "constants": binary.gpu.constants if binary.gpu else b"",
            "scalar": scalar,
            **{str(i): file.content for i, file in enumerate(objects)},
        }


def _thaw(files: Files) -> tuple[Binary, list[str]]:
    facts = json.loads(files["facts"])
    objects = [ObjectFile(name, files[str(i)], from_user) for i, (name, from_user) in enumerate(facts["objects"])]
    archived, probes = objects[: facts["archived"]], objects[facts["archived"] :]
    entries = tuple(map(read_entry, facts["entries"]))
    binary = Binary(facts["name"], facts["target"], frozenset(facts["features"]), entries, tuple(archived))
    gpu = GpuCode.of(facts["gpu"], files["constants"]) if facts["gpu"] else None
    return replace(binary, probes=next(iter(probes), None), gpu=gpu), facts["notes"]
