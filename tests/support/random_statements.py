"""Random programs that use every construct of the IR. They may be illegal in every way but scope and type."""

import random

from edgec.ir.expr import TRUE, ZERO, Buffer, Call, Const, Load, Var, call, cast
from edgec.ir.stmt import Allocate, Block, If, Iterator, Loop, PrimFunc, Region, Store, seq
from tests.support.random_expressions import TYPES, random_expression

SIZE = 24
NAMES = ["A", "i", "T", "for", "range", "_0", "a/b:0", "", "é", 'q"\n', "x_1", "None", "float"]


def random_program(seed):
    return _Generator(seed).program()


class _Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.taken = set()
        self.buffers = []

    def name(self):
        name = self.rng.choice(NAMES)
        while name in self.taken:
            name += self.rng.choice("_1x")
        self.taken.add(name)
        return name

    def buffer(self, scope="global"):
        dtype = self.rng.choice(["int32", "float32", self.rng.choice(TYPES)])
        bounds = (-128, 127) if dtype == "int8" else None
        return Buffer(self.name(), (SIZE,) * self.rng.choice([0, 1, 2, 2, 3]), dtype, scope, bounds)

    def program(self):
        params = (*(self.buffer() for _ in range(4)), self.buffer("constant"))
        self.buffers = list(params)
        return PrimFunc(self.name(), params, self.statement([], 5))

    def annotations(self):
        choices = [{}, {}, {}, {"a": 1, "b c": "x\\", "d": True}, {"e": -float("inf"), "f": 0.1}]
        return self.rng.choice(choices)

    def index(self, variables):
        rng = self.rng
        if not variables or rng.random() < 0.1:
            return Const(rng.randrange(4))
        a, b = rng.choice(variables), rng.choice(variables)
        if rng.random() < 0.04:
            return cast(self.load(variables), "int32") % 5
        return rng.choice([a, a, a, a + 1, a + b, a * 2 + b, a * 4 + b, a + b * 3, 9 - a, a // 2, a % 2, a - b + 5])

    def element(self, buffer, variables):
        if self.rng.random() < 0.6 and len(variables) >= len(buffer.shape):
            return tuple(variables[: len(buffer.shape)])
        return tuple(self.index(variables) for _ in buffer.shape)

    def load(self, variables):
        buffer = self.rng.choice(self.buffers)
        return Load(buffer, self.element(buffer, variables))

    def condition(self, variables):
        if self.rng.random() < 0.25:
            return self.value("bool", variables)
        return Call(self.rng.choice(["lt", "le", "ne"]), (self.index(variables), self.index(variables)))

    def value(self, dtype, variables):
        def leaf(wanted):
            if variables and self.rng.random() < 0.1:  # a read that only its guard keeps in range
                buffer, var = self.rng.choice(self.buffers), self.rng.choice(variables)
                return call("select", call("lt", 1, var), cast(Load(buffer, (var - 2,) * len(buffer.shape)), wanted), 1)
            return cast(self.index(variables) if self.rng.random() < 0.3 else self.load(variables), wanted)

        return random_expression(self.rng, dtype, leaf, self.rng.choice([0, 1, 1, 3]))

    def store(self, variables):
        buffer = self.rng.choice([buffer for buffer in self.buffers if buffer.scope != "constant"])
        return Store(buffer, self.element(buffer, variables), self.value(buffer.dtype, variables))

    def block(self, variables, depth):
        rng = self.rng
        bindings = [var if rng.random() < 0.8 else self.index(variables) for var in variables]
        if len(variables) > 1 and rng.random() < 0.2:
            bindings[-2:] = [variables[-2] * rng.choice([1, 4, -1]) + variables[-1]]
        spatial = rng.randint(0, len(bindings))
        iterators = tuple(
            Iterator(Var(rng.choice(NAMES)), rng.choice([0, 0, 0, 1]), 4, "spatial" if n < spatial else "reduce", bound)
            for n, bound in enumerate(bindings)
        )
        inner = [iterator.var for iterator in iterators]
        init = self.store(inner[:spatial])
        if rng.random() < 0.5 and init.buffer.dtype != "bool":
            operands = [Load(init.buffer, init.indices), self.value(init.buffer.dtype, inner)]
            update = Call(rng.choice(["add", "add", "mul", "min", "max"]), tuple(operands[:: rng.choice([1, -1])]))
            body = Store(init.buffer, init.indices, update)
        else:
            body = self.statement(inner, depth - 1) if depth > 0 and rng.random() < 0.3 else self.store(inner)
        ranges = tuple((i, rng.choice([i + 1, Const(SIZE)])) for i in init.indices)
        reads, writes = (rng.choice([None, None, (), (Region(init.buffer, ranges),)]) for _ in range(2))
        predicate = self.condition(variables) if rng.random() < 0.25 else TRUE
        return Block(
            self.name(), iterators, body, rng.choice([init, None]), predicate, reads, writes, self.annotations()
        )

    def loop(self, variables, depth):
        rng, var = self.rng, Var(self.rng.choice(NAMES))
        start = rng.choice([ZERO] * 6 + [Const(1), call("min", self.index(variables), 3)])
        stop = rng.choice([Const(rng.choice([0, 1, 2, 3, 4, 4, 4]))] * 4 + [call("min", self.index(variables), 4)])
        kind = rng.choice(["serial"] * 5 + ["parallel", "vectorized", "unrolled"])
        return Loop(var, start, stop, self.statement([*variables, var], depth - 1), kind, self.annotations())

    def statement(self, variables, depth):
        rng = self.rng
        kind = (
            rng.choice(["loop"] * (2 * depth + 1) + ["seq", "seq", "if", "allocate", "block"]) if depth > 0 else "block"
        )
        if kind == "seq":
            return seq(self.statement(variables, depth - 1) for _ in range(rng.choice([0, 2, 2, 2, 3])))
        if kind == "if":
            branches = [self.statement(variables, depth - 1) for _ in range(rng.choice([1, 2]))]
            return If(self.condition(variables), *branches)
        if kind == "allocate":
            self.buffers.append(self.buffer(rng.choice(["global", "register"])))
            body = self.statement(variables, depth - 1)
            return Allocate((self.buffers.pop(),), body)
        return self.loop(variables, depth) if kind == "loop" else self.block(variables, depth)
