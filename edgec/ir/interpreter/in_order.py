"""Runs a program one element at a time. This is the definition that everything else is held to."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ProgramError
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var
from edgec.ir.interpreter.scalar_operations import apply_to_scalars
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store


class Machine:
    def __init__(self, memory: dict[Buffer, NDArray[Any]]) -> None:
        self.memory = memory  # flat arrays
        self.values: dict[Var, Any] = {}

    def run(self, stmt: Stmt) -> None:
        match stmt:
            case Store():
                value = self.evaluate(stmt.value)
                self.memory[stmt.buffer][self.offset(stmt.buffer, stmt.indices, {}, "written")] = value
            case Block():
                if self.enter(stmt):
                    self.run(stmt.body)
            case Loop():
                self.run_loop(stmt)
            case Seq():
                for inner in stmt.stmts:
                    self.run(inner)
            case If():
                if chosen := stmt.then if self.evaluate(stmt.condition) else stmt.otherwise:
                    self.run(chosen)
            case Allocate():
                self.allocate(stmt)
                self.run(stmt.body)

    def run_loop(self, loop: Loop) -> None:
        for value in range(self.evaluate(loop.start), self.evaluate(loop.stop)):
            if (condition := loop.condition) and not self.evaluate(condition):
                return
            self.values[loop.var] = value
            self.run(loop.body)

    def enter(self, block: Block) -> bool:
        """Binds the iterators and runs the init if it is due. Returns whether the body is to run."""
        if not self.evaluate(block.predicate):
            return False
        self.values.update([(it.var, self.evaluate(it.binding)) for it in block.iterators])
        if block.init and all(self.values[it.var] == it.start for it in block.iterators if it.kind == "reduce"):
            self.run(block.init)
        return True

    def allocate(self, stmt: Allocate) -> None:
        for buffer in stmt.buffers:
            pattern = int.from_bytes(b"\x5b" * buffer.dtype.nbytes())
            self.memory[buffer] = np.full(buffer.size, np.nan if buffer.dtype.is_float else pattern, buffer.dtype)

    def evaluate(self, expr: Expr) -> Any:
        return self._evaluate(expr, {})

    def _evaluate(self, node: Expr, known: dict[Expr, Any]) -> Any:
        if isinstance(node, Var):
            return self.values[node]
        if isinstance(node, Const):
            return node.value
        if node not in known:
            if isinstance(node, Load):
                known[node] = self.memory[node.buffer].item(self.offset(node.buffer, node.args, known, "read"))
            else:
                assert isinstance(node, Call)
                if node.op == "select":
                    known[node] = self._evaluate(node.args[1 if self._evaluate(node.args[0], known) else 2], known)
                else:
                    known[node] = apply_to_scalars(node, [self._evaluate(arg, known) for arg in node.args])
        return known[node]

    def offset(self, buffer: Buffer, indices: tuple[Expr, ...], known: dict[Expr, Any], verb: str) -> int:
        element = [self._evaluate(index, known) for index in indices]
        offset = 0
        for position, size in zip(element, buffer.shape, strict=True):
            if not 0 <= position < size:
                raise ProgramError(f"{buffer.name}{element} is {verb}, which is outside its shape {buffer.shape}.")
            offset = offset * int(size) + position
        return offset
