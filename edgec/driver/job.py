"""One build. Each product is made when it is first asked for, so that a cached one costs neither time nor imports."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

from edgec.driver.cache import BuildCache, Files
from edgec.driver.options import Options
from edgec.errors import CompileError
from edgec.ir.binary import Binary, ObjectFile
from edgec.package.manifest import read_entry

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from edgec.devices.comparison import Reference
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
    ) -> None:
        self._load = load
        self.options = options
        self._constants = constants or {}
        self._cache = cache or BuildCache(lambda: None)
        self._warnings: list[str] = []
        self.binary, self.notes = _thaw(self._cache.remember("binary", self._freeze))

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
        return compile_graph(subject, self.options)

    def _references(self) -> list[Reference]:
        from edgec.driver.checking import references

        return references(self._subject, self._constants, self.binary, self.options.fp16)

    def require_fixed_work(self) -> None:
        from edgec.driver.kernels import require_fixed_work

        if isinstance(self._subject, dict):
            require_fixed_work(self._subject, self._constants)

    def check(self) -> str:
        def make() -> Files:
            from edgec.driver.checking import check_binary

            try:
                return {"verdict": check_binary(self.binary, self._references(), self.options).encode()}
            except CompileError as error:
                if not self.options.fp16:
                    raise
                raise CompileError(f"{error} Or half precision is too coarse for this model: leave fp16 out.") from None

        return self._cache.remember("check", make)["verdict"].decode()

    def self_test(self) -> Files:
        def make() -> Files:
            from edgec.driver.checking import known_answers
            from edgec.package.programs import write_self_test

            answers = known_answers(self.binary, self._references(), self.options)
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
            "entries": [asdict(entry) for entry in binary.entries],
            "objects": [(file.name, file.from_user) for file in objects],
            "archived": len(binary.objects),
            "notes": [*self._warnings, *([] if records is None else records.notes)],
        }
        return {"facts": json.dumps(facts).encode(), **{str(i): file.content for i, file in enumerate(objects)}}


def _thaw(files: Files) -> tuple[Binary, list[str]]:
    facts = json.loads(files["facts"])
    objects = [ObjectFile(name, files[str(i)], from_user) for i, (name, from_user) in enumerate(facts["objects"])]
    archived, probes = objects[: facts["archived"]], objects[facts["archived"] :]
    entries = tuple(map(read_entry, facts["entries"]))
    binary = Binary(facts["name"], facts["target"], frozenset(facts["features"]), entries, tuple(archived), *probes)
    return binary, facts["notes"]
