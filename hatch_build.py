"""Builds the board's runner and the bare-metal monitor into the wheel, so that users need no cross-compiler."""

import runpy
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildPrograms(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":  # a checkout builds them on first use
            return
        root = Path(self.root)
        recipe = runpy.run_path(str(root / "edgec/devices/zig_build.py"))
        for name in recipe["PROGRAMS"]:
            program = Path(self._folder.name, name)
            program.write_bytes(recipe["build"](name, root / "runtime_c"))
            build_data["force_include"][str(program)] = f"edgec/_data/runtime_c/built/{name}"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
