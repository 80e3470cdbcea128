"""A decoder's graph: tokens in, the last one's logits out, and a cache of keys and values that grows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from edgec.errors import ModelError, UsageError
from edgec.graph.block_weights import gather, multiply
from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph, State
from edgec.graph.transformer import Attention, Rotation
from edgec.importers.gguf.architectures import ARCHITECTURES
from edgec.importers.gguf.file import File, damaged
from edgec.importers.settings import ModelSettings
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT32
from edgec.ir.sizes import SizeVariable
from edgec.ops.attention import Positions
from edgec.ops.normalization import Normalize
from edgec.ops.operator import Value
from edgec.ops.shapes import Invalid, Span

_MOST_SCORES = 1 << 23  # of attention, in the workspace. It limits the tokens of one call.
DEFAULT_CONTEXT = 2048


def load_gguf(path: Path, settings: ModelSettings) -> Graph:
    if settings != ModelSettings(context=settings.context):
        raise UsageError(f"{path}: a GGUF model has its own inputs, outputs and state. Give only its context.")
    file = File(path)
    if file.architecture not in ARCHITECTURES:
        raise ModelError(f"its architecture is {file.architecture[:40]!r}, and edgec reads {', '.join(ARCHITECTURES)}.")
    file.require_known_types()
    context = settings.context or min(DEFAULT_CONTEXT, file.setting("context_length", int, DEFAULT_CONTEXT))
    most = 64 if 64 * context * file.setting("attention.head_count", int) <= _MOST_SCORES else 16
    try:
        return Decoder(file, SizeVariable("n", 1, most), SizeVariable("past", 0, context)).graph()
    except Invalid as problem:
        raise damaged(f"its settings contradict one another: {problem}") from None


class Decoder:
    def __init__(self, file: File, count: Any, past: Any) -> None:
        self.file, self.count, self.past = file, count, past
        self.kind, self.builder, self.states = ARCHITECTURES[file.architecture](file), GraphBuilder(), list[State]()
        self.width, self.heads = file.setting("embedding_length", int), file.setting("attention.head_count", int)
        self.groups = file.setting("attention.head_count_kv", int, self.heads)
        self.depth = file.setting("attention.key_length", int, self.width // self.heads)
        self.value_depth = file.setting("attention.value_length", int, self.width // self.heads)
        self._rotations: dict[bool, Rotation] = {}
        if file.setting("expert_count", int, 0):
            raise ModelError("it is a mixture of experts, and edgec reads only dense models.")

    def graph(self) -> Graph:
        file, out, layers = self.file, self.builder.at("embedding", "token_embd"), self.file.setting("block_count", int)
        tokens, table = Value("tokens", (self.count,), INT32), file.matrix("token_embd.weight", None, self.width)
        x = gather(out, table, tokens)
        x = x if self.kind.embedding_scale == 1 else out.apply("mul", x, self.kind.embedding_scale)
        for layer in range(layers):
            name = f"blk.{layer}."
            attended = self._attention(layer, self._norm(name + "attn_norm", x))
            if layer == layers - 1:  # nothing reads what the rest of it makes of the earlier tokens
                x, attended = (out.slice(each, {0: Span(self.count - 1, 1)}) for each in (x, attended))
            x = self._add(x, self._dense(name + "attn_output", attended, self.width), name + "post_attention_norm")
            x = self._add(x, self._feed_forward(name, self._norm(name + "ffn_norm", x)), name + "post_ffw_norm")
        x, out, words = self._norm("output_norm", x), self.builder.at("output", "logits"), table.planes[0].shape[0]
        logits = (
            self._dense("output", x, words) if "output.weight" in file else multiply(out, x, table, bool(table.scales))
        )
        if cap := file.setting("final_logit_softcapping", float, 0.0):
            logits = out.apply("mul", out.apply("tanh", out.apply("div", logits, cap)), cap)
        if file.unused:
            raise ModelError(
                f"it has the tensor {next(iter(file.unused))!r}, which no {file.architecture} that edgec reads has."
            )
        return out.finish([tokens], [out.named(out.reshape(logits, (words,)))], self.states)

    def _norm(self, name: str, x: Value) -> Value:
        out, epsilon = self.builder.at("norm", name), self.file.setting("attention.layer_norm_rms_epsilon", float)
        weights = out.literal(self.file.vector(f"{name}.weight", x.shape[-1]))
        return out.apply("mul", out.emit(Normalize((len(x.shape) - 1,), epsilon, centred=False), x), weights)

    def _norm_if_any(self, name: str, x: Value) -> Value:
        return self._norm(name, x) if f"{name}.weight" in self.file else x

    def _add(self, x: Value, branch: Value, norm: str) -> Value:
        return self.builder.at("add", branch.name).apply("add", x, self._norm_if_any(norm, branch))

    def _dense(self, name: str, x: Value, columns: int) -> Value:
        """Integer weights take inputs that are rounded by blocks, as they do in llama.cpp."""
        out, matrix = self.builder.at("dense", name), self.file.matrix(f"{name}.weight", columns, x.shape[-1])
        y = multiply(out, x, matrix, quantize=bool(matrix.scales))
        return (
            out.apply("add", y, out.literal(self.file.vector(f"{name}.bias", columns)))
            if f"{name}.bias" in self.file
            else y
        )

    def _feed_forward(self, name: str, x: Value) -> Value:
        out, hidden = self.builder.at("gate", name + "ffn"), self.file.setting("feed_forward_length", int)
        gate, up = (self._dense(name + part, x, hidden) for part in ("ffn_gate", "ffn_up"))
        return self._dense(name + "ffn_down", out.apply("mul", out.apply(self.kind.activation, gate), up), self.width)

    def _attention(self, layer: int, x: Value) -> Value:
        name, is_local = f"blk.{layer}.attn", self.kind.window > 0 and (layer + 1) % self.kind.period > 0
        out, turn = self.builder.at("attention", name), self.builder.at("rotate", name)

        def heads(part: str, count: int, depth: int) -> Value:
            y = out.reshape(self._dense(f"{name}_{part}", x, count * depth), (1, self.count, count, depth))
            return self._norm_if_any(f"{name}_{part}_norm", y)

        q, k = (
            self._rotation(is_local).turn(turn, heads(part, count, self.depth))
            for part, count in (("q", self.heads), ("k", self.groups))
        )
        k, v = self._remember(f"{name}_k", k), self._remember(f"{name}_v", heads("v", self.groups, self.value_depth))
        attention = Attention((self.kind.query_depth or self.depth) ** -0.5, self.past, self.kind.window * is_local)
        return out.reshape(attention.of(out, q, k, v), (self.count, self.heads * self.value_depth))

    def _remember(self, name: str, new: Value) -> Value:
        out, depth = self.builder.at("cache", name), new.shape[-1]
        before = Value(f"{name}_cache", (1, self.groups, self.past, depth), FLOAT16)
        after = out.concat([before, out.move_axis(out.cast(new, FLOAT16), 1, 2)], 2)
        self.states.append(State(before, after, np.zeros((1, self.groups, 0, depth), FLOAT16)))
        return after

    def _rotation(self, is_local: bool) -> Rotation:
        """By each token's position. All layers of a kind share it."""
        if is_local not in self._rotations:
            file, out = self.file, self.builder.at("angles", "angles")
            if (scaling := file.text("rope.scaling.type", "linear")) not in ("linear", "none"):
                raise ModelError(f"its positions are scaled by {scaling[:40]!r}, and edgec reads only linear scaling.")
            turned = file.setting("rope.dimension_count", int, self.depth)
            base = self.kind.local_base if is_local else file.setting("rope.freq_base", float, 10000.0)
            speeds = base ** (-np.arange(0, turned - 1, 2) / turned)
            if scaling == "linear" and not is_local:
                speeds /= file.setting("rope.scaling.factor", float, file.setting("rope.scale_linear", float, 1.0))
            if "rope_freqs.weight" in file:
                speeds /= np.maximum(file.vector("rope_freqs.weight", turned // 2), 1e-30)
            places = out.reshape(out.cast(out.emit(Positions(self.past, self.count)), FLOAT32), (self.count, 1, 1))
            angles = out.apply("mul", places, out.literal(speeds, FLOAT32))
            self._rotations[is_local] = Rotation.of(
                out, out.apply("cos", angles), out.apply("sin", angles), self.kind.interleaved
            )
        return self._rotations[is_local]
