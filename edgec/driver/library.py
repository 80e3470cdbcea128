"""A compiled library: run it, check it, read it, write it out."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike, NDArray

from edgec.driver.arrays import GivenArray
from edgec.driver.job import Job
from edgec.driver.options import PathLike, user_path
from edgec.errors import UsageError
from edgec.ir.binary import Binary
from edgec.package.contract import checked_members
from edgec.package.export import library_files, write_library
from edgec.package.header import write_header
from edgec.package.programs import write_example

if TYPE_CHECKING:
    from edgec.devices.device import Device, Session


class Library:
    """What `edgec.build` and `edgec.compile` return. As a context manager, it closes its connections to boards."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._members = checked_members(job.binary)
        self._devices: dict[str | None, Device] = {}
        self._sessions: dict[tuple[str | None, str | None], Session] = {}
        self._states: dict[str | None, bytes | None] = {}
        self._connections = ExitStack()
        weakref.finalize(self, self._connections.close)

    @property
    def binary(self) -> Binary:
        """The objects and their entries, for edgec's own tools. It may change in any release."""
        return self.job.binary

    @property
    def name(self) -> str:
        return self.binary.name

    @property
    def target(self) -> str:
        return self.binary.target

    @property
    def code_bytes(self) -> int:
        return sum(member.code_bytes for member in self._members)

    @property
    def constant_bytes(self) -> int:
        return sum(member.constant_bytes for member in self._members)

    @property
    def workspace_bytes(self) -> int:
        return max(entry.workspace_bytes for entry in self.binary.entries)

    @property
    def header(self) -> str:
        """The text of `NAME.h`."""
        return write_header(self.binary)

    @property
    def script(self) -> str:
        """Every kernel's scheduled program, in the dialect of `edgec.script`."""
        from edgec.ir.printer import to_script

        return "\n".join(to_script(unit.scheduled) for unit in self.job.compilation.units)

    @property
    def llvm_ir(self) -> str:
        """Every kernel's module, one after another."""
        return "\n".join(unit.kernel.llvm_ir for unit in self.job.compilation.units)

    @property
    def assembly(self) -> str:
        """Every kernel's assembly."""
        from edgec.driver.stages import assemblies

        return "\n".join(assemblies(self.job.compilation, self.job.options))

    def run(
        self,
        *inputs: ArrayLike,
        entry: str | None = None,
        board: PathLike | None = None,
        parallel: bool = False,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[NDArray[Any], ...]:
        """Takes an array for each buffer that is read and a number for each scalar, and returns a copy of each written.

        The archive's own code runs, in the built-in emulator or on `board`. `entry` names a kernel or signature,
        and `parallel` calls `NAME_run_parallel`. A model's state lasts from call to call, until `reset`. Elements of
        an output that a kernel does not write are 0. `sizes` gives those that the arrays do not tell.
        """
        from edgec.devices.arguments import in_held_type, trimmed_outputs, whole_inputs
        from edgec.devices.connect import open_device

        place = None if board is None else os.fspath(board)
        if place not in self._devices:
            device = open_device(target=self.job.options.target) if place is None else open_device(place)
            self._devices[place] = self._connections.enter_context(device)
        if (place, entry) not in self._sessions:
            self._sessions[place, entry] = self._devices[place].load(self.binary, entry)
        session = self._sessions[place, entry]
        session.state = self._states.get(place)  # a model's entries share it
        outputs = session.run(whole_inputs(session.entry, inputs, sizes), parallel=parallel, zeroed=True)
        self._states[place] = session.state
        return tuple(in_held_type(port, array) for port, array in trimmed_outputs(session.entry, outputs))

    def reset(self) -> None:
        """Makes a model with state forget its calls, as `NAME_reset` does."""
        self._states.clear()

    def check(self, *inputs: ArrayLike | GivenArray, runtime: bool = False) -> str:
        """Compares the emulated library with the interpreter, layer by layer, on `inputs` or on random ones.

        `runtime` also compares a model with LiteRT or ONNX Runtime.
        Returns a sentence on how close they are. Raises CompileError if they differ.
        """
        return self.job.check([GivenArray.of(each) for each in inputs], runtime)

    def export(
        self,
        folder: PathLike,
        *,
        example: bool = False,
        self_test: bool = False,
        report: bool = False,
        emit: bool = False,
        shared: bool = False,
        wheel: bool | Sequence[Library] = False,
    ) -> list[Path]:
        """Writes the archive, header, manifest and build-system files, all or none, and returns their paths.

        `wheel` may list the same source's libraries for other cores, which the wheel then holds too.
        """
        from edgec.package.shared import write_shared
        from edgec.package.wheel import write_wheel

        output = user_path(folder, "the folder")
        if self.binary.gpu and (example or self_test or report or shared or wheel is not False):
            raise UsageError(
                "a library for a GPU has no example, self-test, report, shared object or wheel. Leave it out."
            )
        others = [each.binary for each in wheel] if isinstance(wheel, Sequence) else []
        extras = {
            **({f"{self.name}_example/main.c": write_example(self.binary).encode()} if example else {}),
            **(self.job.self_test() if self_test else {}),
            **(self.job.report() if report else {}),
            **(self.job.stages() if emit else {}),
            **({f"lib{self.name}.so": write_shared(self.binary)} if shared else {}),
            **(write_wheel([self.binary, *others]) if wheel is not False else {}),
        }
        files = library_files(self.binary, self._members, extras)
        write_library(output, self.name, files)
        return [output / path for path in files]

    def close(self) -> None:
        """Ends the connections that `run` opened, and forgets the state."""
        self._sessions.clear()
        self._states.clear()
        self._devices.clear()
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<edgec.Library lib{self.name}.a for {self.target}>"
