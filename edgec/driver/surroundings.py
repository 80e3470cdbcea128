"""What goes around a model in its library: a camera's frame, and a user's kernels before and after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, TypedDict

from edgec.errors import UsageError
from edgec.images.preprocessing import Frame, Preprocessing

if TYPE_CHECKING:
    from edgec.driver.kernels import Kernels
    from edgec.graph.model import Graph
    from edgec.ir.stmt import PrimFunc
    from edgec.schedule.schedule import Schedule


class SurroundingOptions(TypedDict, total=False):
    frame: str | Mapping[str, str] | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    order: str
    fit: str
    before: PrimFunc | Schedule | None
    after: PrimFunc | Schedule | None


@dataclass(frozen=True)
class Surroundings:
    frames: Mapping[str, Frame]
    how: Preprocessing
    kernels: Kernels  # "before" and "after"

    @staticmethod
    def of(
        frame: str | Mapping[str, str] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        order: str = "rgb",
        fit: str = "stretch",
        before: PrimFunc | Schedule | None = None,
        after: PrimFunc | Schedule | None = None,
    ) -> Surroundings:
        frames = frame if isinstance(frame, Mapping) else {"": frame} if frame else {}
        how = Preprocessing(mean, std, order, fit)
        if not frames and how != Preprocessing():
            raise UsageError("mean, std, order and fit are for a frame. Add one, as in --frame nv12:1280x720.")
        kernels = {place: kernel for place, kernel in (("before", before), ("after", after)) if kernel is not None}
        if kernels:
            from edgec.driver.kernels import named_kernels

            named_kernels(kernels)
        return Surroundings({name: Frame.parse(text) for name, text in frames.items()}, how, kernels)

    def __bool__(self) -> bool:
        return bool(self.frames or self.kernels)

    def facts(self) -> list[object]:
        from edgec.driver.fingerprint import kernel_facts

        return [sorted(self.frames.items()), astuple(self.how), self.kernels and kernel_facts(self.kernels)]

    def around(self, subject: Graph | Kernels) -> Graph | Kernels:
        if not self:
            return subject
        if isinstance(subject, dict):
            raise UsageError("a frame, and kernels before and after, are for a model. Leave them out.")
        from edgec.analysis.validate import validate
        from edgec.codegen.link import ports_of
        from edgec.graph.attached import with_kernel_after, with_kernel_before
        from edgec.images.frames import with_frames
        from edgec.ir.stmt import PrimFunc

        for place, kernel in self.kernels.items():
            program = kernel if isinstance(kernel, PrimFunc) else kernel.program
            validate(program)
            attach = with_kernel_before if place == "before" else with_kernel_after
            subject = attach(subject, program, ports_of(kernel if isinstance(kernel, PrimFunc) else kernel.original))
        return with_frames(subject, self.frames, self.how)
