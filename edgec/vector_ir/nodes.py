"""The nodes of the vector IR.

A value's `op` is one of `edgec.ir.expr.OPERATIONS`, applied lane by lane, or one of these:

    op              args                    detail
    constant                                the number in each lane; none if any will do
    argument, carried                       (given by a function, a loop or a branch)
    global                                  the symbol
    slot                                    bytes of stack
    advance         pointer, bytes
    load            pointer                 Access
    store           pointer, values...      Access; several values are interleaved
    member          load                    which vector of a load that takes interleaved ones apart
    call            function, arguments...
    prefetch        pointer
    shuffle         left, right             for each lane, a lane of the two or None
    extract         vector                  the lane
    insert          vector, scalar          the lane
    convert         value                   (as `cast`, between types whose lanes fill a register or half of one)
    narrow          value                   (shift, whether it rounds); saturates to half the width
    quotient        dividend, divisor       (truncated)
    rounding_shl    value, amount
    long_mul        left, right             (the exact products)
    pairwise        left, right             the op that joins neighbouring lanes
    pairwise_long   value                   (sums of neighbours, at twice the width)
    dot, matrix_dot sums, left, right
    lookup          table..., kept, index   (`kept` where the index is outside the table)

A GPU's thread also has these:

    position                                its own, or its block's, along an axis such as "threadIdx.x"
    shared                                  the symbol of a buffer in shared memory
    barrier
    copy            destination, source     (16 bytes into shared memory, which land later)
    commit                                  (closes a group of copies)
    wait                                    how many groups may still be in flight
    load_matrices   pointer                 Access; a warp's, with a member for each 8 x 16 bytes
    mma             left..., right..., sums...  Product; a warp's, with a member for each sum

An `add` or a `mul` whose detail is true does not wrap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from edgec.ir.dtypes import UINT64, DType

EFFECTS = frozenset({"store", "call", "prefetch", "barrier", "copy", "commit", "wait"})
_serials = count()


class Value:
    """An instruction, and its result: a scalar at width 1, nothing at width 0."""

    __slots__ = ("args", "deferred", "depth", "detail", "dtype", "op", "serial", "width")

    def __init__(self, op: str, dtype: DType, width: int = 1, args: tuple[Value, ...] = (), detail: Any = None) -> None:
        self.op, self.dtype, self.width, self.args, self.detail = op, dtype, width, args, detail
        self.depth, self.serial = 0, next(_serials)  # the depth counts the loops and branches around it
        self.deferred: Callable[[], Value] | None = None  # gives the pointer of a load that waits for its first use

    def __lt__(self, other: Value) -> bool:
        return (self.depth, self.serial) < (other.depth, other.serial)

    @property
    def bits(self) -> int:
        return self.dtype.bits * self.width

    @property
    def lanes(self) -> list[Any]:
        return [(self, index) for index in range(self.width)]


class Pointer(Value):
    """An argument's detail is the number of bytes that only it reaches, where that is known."""

    __slots__ = ()

    def __init__(self, op: str, args: tuple[Value, ...] = (), detail: Any = None) -> None:
        super().__init__(op, UINT64, 1, args, detail)


class Access(NamedTuple):
    region: str | None = None  # accesses in different regions never overlap; None may be anywhere
    part: int = 0  # the lanes that it moves, where they do not fill the vector
    pinned: bool = False  # it stays where it stands
    invariant: bool = False  # nothing writes what it reads
    ways: int = 1  # how many interleaved vectors a load takes apart


class Product(NamedTuple):
    types: tuple[DType, ...]  # of the factors, which are packed into words
    ways: int = 4


@dataclass(eq=False)
class Repeat:
    """Counts from `start` to `stop`, at least once. What its body defines can be used after it."""

    counter: Value
    start: Value
    stop: Value
    trips: float  # an estimate, where only the run knows
    carried: Sequence[Value]
    initial: Sequence[Value]
    final: Sequence[Value] = ()
    body: list[Node] = field(default_factory=list)
    going: Value | None = None  # a flag of the body, which ends the loop early by being false

    @property
    def args(self) -> list[Value]:
        return [self.start, self.stop, *self.initial, *self.final, *([self.going] if self.going else [])]

    @property
    def bodies(self) -> list[list[Node]]:
        return [self.body]


@dataclass(eq=False)
class Branch:
    """Runs the first body where the flag is true, and else the second. Each ends with a value for each of `carried`."""

    flag: Value
    bodies: list[list[Node]]
    arrivals: list[list[Value]]
    carried: Sequence[Value]

    @property
    def args(self) -> list[Value]:
        return [self.flag, *self.arrivals[0], *self.arrivals[1]]


Node: TypeAlias = Value | Repeat | Branch


def walk(body: Sequence[Node]) -> Iterator[Node]:
    """Every node, each loop and branch after what it holds."""
    for node in body:
        for inner in () if isinstance(node, Value) else node.bodies:
            yield from walk(inner)
        yield node


def users(body: Sequence[Node]) -> dict[Value, list[Node]]:
    found: dict[Value, list[Node]] = {}
    for node in walk(body):
        for arg in node.args:
            found.setdefault(arg, []).append(node)
    return found


def straight_runs(body: Sequence[Node]) -> Iterator[slice]:
    """The parts of a body before, between and after its loops and branches."""
    start = 0
    for end in [*(at for at, node in enumerate(body) if not isinstance(node, Value)), len(body)]:
        yield slice(start, end)
        start = end + 1
