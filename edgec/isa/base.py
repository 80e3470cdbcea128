"""What the compiler asks of an instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from edgec.ir.dtypes import DType
from edgec.vector_ir.function import Module
from edgec.vector_ir.nodes import Node, Value


@dataclass(eq=False)
class Instruction:
    """What LLVM will select for a value. `reads` looks through whatever it folds in or takes for free."""

    value: Value
    kind: str  # a row of a core's costs
    is_wide: bool
    reads: list[Value]
    region: str | None  # of memory, for a load or a store
    after: list[Instruction] = field(default_factory=list)  # the accesses to memory that it must follow


class Isa(ABC):
    triple: str  # LLVM's
    vector_bytes: int
    registers: int  # for vectors
    table_registers: int  # the most that one lookup reads
    most_interleaved: int  # vectors that one load takes apart, or one store merges

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.nbytes()

    @abstractmethod
    def legal_width(self, dtype: DType, count: int) -> int:
        """The lanes of the narrowest vector register that holds `count`."""

    @abstractmethod
    def has(self, op: str, dtype: DType, scalar: bool = False) -> bool:
        """Whether an operation of the vector IR exists on vectors of this type, or on one element."""

    @abstractmethod
    def has_pairwise(self, op: str, dtype: DType) -> bool:
        """Whether one instruction joins neighbouring lanes by this operation."""

    @abstractmethod
    def print(self, module: Module) -> str:
        """As LLVM IR."""

    @abstractmethod
    def kind(self, value: Value, users: Mapping[Value, Sequence[Node]]) -> str | None:
        """The row of costs for a value, or None where it only renames registers."""

    @abstractmethod
    def absorbs(self, value: Value, operand: Instruction) -> str | None:
        """The kind of the one instruction that computes both, where nothing else uses the operand."""

    @abstractmethod
    def constant_registers(self, run: Iterable[Value]) -> int:
        """How many vector registers the constants of this code take."""

    @abstractmethod
    def llvm_features(self, features: frozenset[str]) -> str:
        """LLVM's switches for a core with these CPU features."""

    @abstractmethod
    def needed_features(self, objects: Iterable[bytes]) -> frozenset[str]:
        """LLVM turns plain arithmetic into any instruction that the core has, so only its output tells."""

    @abstractmethod
    def frame_bytes(self, content: bytes, section: str | None = None) -> int:
        """A bound on the stack that an object's code takes, or one section's."""

    def select(
        self, run: Sequence[Value], users: Mapping[Value, Sequence[Node]]
    ) -> tuple[list[Instruction], dict[Value, list[Value]]]:
        """The instructions of straight-line code, and for every other value the registers that stand behind it."""
        found: dict[Value, Instruction] = {}
        behind: dict[Value, list[Value]] = {}
        for value in run:
            reads = [each for arg in value.args if arg.op != "constant" for each in behind.get(arg, [arg])]
            if (kind := self.kind(value, users)) is None:
                behind[value] = reads
                continue
            is_wide = any(each.width > 1 and 2 * each.bits > 8 * self.vector_bytes for each in (value, *value.args))
            region = value.detail.region if value.op in ("load", "store") else None
            for operand in (found[read] for read in reversed(reads) if read in found and len(users[read]) == 1):
                if joined := self.absorbs(value, operand):
                    kind, reads = joined, [read for read in reads if read is not operand.value] + operand.reads
                    region = found.pop(operand.value).region
                    break
            found[value] = Instruction(value, kind, is_wide, reads, region)
        return list(found.values()), behind
