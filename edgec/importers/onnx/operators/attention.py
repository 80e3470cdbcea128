"""Attention in its four spellings, and rotary embeddings. Inside, tensors are [batch, position, head, element]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec.graph.transformer import Attention, Rotation
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.ir.dtypes import BOOL, FLOAT32, INT32
from edgec.ops.attention import Positions
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Gather
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, require

_SWAP = (0, 2, 1, 3)


def _refuse(node: Call, inputs: Sequence[int] = (), attributes: Sequence[str] = (), output: int = 99) -> None:
    if given := [position for position in inputs if node.optional(position)]:
        raise Unsupported(f"its input {given[0]} is not supported")
    if named := [name for name in attributes if node.attributes.get(name) not in (None, 0, -1, "NONE")]:
        raise Unsupported(f"its attribute {named[0]} is not supported")
    if node.wants(output):
        raise Unsupported("it cannot give its scores as an output")


def _heads(node: Call, x: Value, count: int) -> Value:
    """From [batch, position, heads * elements], or from [batch, head, position, element]."""
    require(x.dtype == FLOAT32 and len(x.shape) in (3, 4), f"it cannot take {x.dtype}{list(x.shape)}")
    if len(x.shape) == 4:
        return node.transpose(x, _SWAP)
    require(count > 0 and x.shape[2] % count == 0, f"{x.shape[2]} elements do not divide into {count} heads")
    return node.reshape(x, (*x.shape[:2], count, x.shape[2] // count))


def _appended(node: Call, past: Value | None, new: Value) -> Value:
    """A cache, which is [batch, head, position, element]."""
    return node.concat([*([past] if past else []), node.transpose(new, _SWAP)], 2)


def _count(node: Call, first: int, length: int) -> Value:
    return node.emit(Positions(first, length))


def _per_batch(node: Call, numbers: Value, rank: int = 4) -> Value:
    return node.reshape(node.cast(numbers, INT32), (numbers.size, *(1,) * (rank - 1)))


def _bias(node: Call, bias: Value | None, visible: Value, hidden: float = -math.inf) -> Value:
    """The bias, with `hidden` added where a key is not visible."""
    mask = node.apply("where", node.cast(visible, BOOL), node.literal(0, FLOAT32), hidden)
    return node.apply("add", bias, mask) if bias else mask


def _within(
    node: Call, bias: Value | None, first: Value, sizes: tuple[int, int], back: int, ahead: int
) -> Value | None:
    """Query i stands at `first + i`, and sees so many keys back and ahead. A negative number is no limit."""
    own = node.apply("add", node.unsqueeze(_count(node, 0, sizes[0]), [1]), first)
    age = node.apply("sub", own, _count(node, 0, sizes[1]))
    bias = _bias(node, bias, node.apply("less_equal", age, back)) if back >= 0 else bias
    return _bias(node, bias, node.apply("less_equal", -ahead, age)) if ahead >= 0 else bias


def _attend(node: Call, q: Value, k: Value, v: Value, bias: Value | None, first: int | None, window: int = 0) -> Value:
    scale = node.real("scale", 0.0) or q.shape[3] ** -0.5
    return Attention(scale, first, window, max(node.real("softcap", 0.0), 0)).of(node, q, k, v, bias)


@translates("Attention", note="No `qk_matmul_output`.")
def attention(node: Call) -> list[Value]:
    _refuse(node, output=3)
    q, k, v = (_heads(node, node.input(n), node.integer(f"{'kv' if n else 'q'}_num_heads", 0)) for n in range(3))
    keys, values = _appended(node, node.optional(4), k), _appended(node, node.optional(5), v)
    sizes, bias, lengths = (q.shape[1], keys.shape[2]), node.optional(3), node.optional(6)
    if bias:
        require(bias.shape, "its mask has no axes")
        bias = _bias(node, None, bias) if bias.dtype == BOOL else node.cast(bias, FLOAT32)
        bias = node.pad(bias, [*[(0, 0)] * (len(bias.shape) - 1), (0, sizes[1] - bias.shape[-1])], value=-math.inf)
    back, ahead = (node.integer(f"{side}_window_size", -1) for side in ("left", "right"))
    is_causal, past = bool(node.integer("is_causal", 0)), keys.shape[2] - k.shape[1]
    if lengths:
        bias = _bias(node, bias, node.apply("less", _count(node, 0, sizes[1]), _per_batch(node, lengths)))
        first = node.apply("sub", _per_batch(node, lengths), _count(node, sizes[0], 1))
        y = _attend(node, q, keys, values, _within(node, bias, first, sizes, back, 0 if is_causal else ahead), None)
    elif is_causal:
        y = _attend(node, q, keys, values, bias, past, back + 1)
    else:
        y = _attend(node, q, keys, values, _within(node, bias, _count(node, past, 1), sizes, back, ahead), None)
    if len(node.input(0).shape) == 4:
        y = node.transpose(_heads(node, y, q.shape[2]), _SWAP)
    return [y, keys, values]


def _masked_attention(
    node: Call, q: Value, keys: Value, values: Value, mask: Value | None, bias: Value | None
) -> Value:
    """The mask holds the number of each sample's keys, or a flag for each key or for each pair."""
    if mask and len(mask.shape) == 1:
        if mask.size != q.shape[0]:
            raise Unsupported("its mask must hold lengths or flags, and no starts")
        mask = node.apply("less", _count(node, 0, keys.shape[2]), _per_batch(node, mask))
    if mask:
        flags = node.unsqueeze(mask, [1, 2][: 4 - len(mask.shape)])
        bias = _bias(node, bias, flags, node.real("mask_filter_value", -10000.0))
    first = keys.shape[2] - q.shape[1] if node.integer("unidirectional", 0) else None
    return _attend(node, q, keys, values, bias, first)


@translates(MICROSOFT + "MultiHeadAttention", note="No packed inputs, shared buffer or `qk` output.")
def multi_head_attention(node: Call) -> list[Value]:
    _refuse(node, inputs=[8, 9], output=3)
    if not node.optional(2):
        raise Unsupported("packed queries, keys and values are not supported")
    parts = [node.input(0, [3]), node.input(1, [3, 4]), node.input(2, [3, 4])]
    if bias := node.optional(3):
        width = parts[0].shape[2]
        biases = node.split(bias, 0, [width, width, bias.size - 2 * width])
        parts = [node.apply("add", x, own) if len(x.shape) == 3 else x for x, own in zip(parts, biases, strict=True)]
    q, k, v = (_heads(node, x, node.integer("num_heads")) for x in parts)
    keys, values = _appended(node, node.optional(6), k), _appended(node, node.optional(7), v)
    return [_masked_attention(node, q, keys, values, node.optional(4), node.optional(5)), keys, values]


@translates(MICROSOFT + "Attention", note="No past, present or rotary embedding.")
def projected_attention(node: Call) -> Value:
    _refuse(node, inputs=[4, 6], attributes=["do_rotary"])
    if node.wants(1):
        raise Unsupported("it cannot give its present state")
    weights, bias = node.input(1, [2]), node.optional(2)
    projected = node.emit(MatMul(), node.input(0, [3]), weights, *([bias] if bias else []))
    widths = node.integers("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    require(len(widths) == 3, "it needs three qkv_hidden_sizes")
    q, k, v = (_heads(node, x, node.integer("num_heads")) for x in node.split(projected, 2, widths))
    keys, values = _appended(node, None, k), _appended(node, None, v)
    return _masked_attention(node, q, keys, values, node.optional(3), node.optional(5))


@translates(MICROSOFT + "GroupQueryAttention", note="Causal, with a float cache; no sinks or norms of heads.")
def group_query_attention(node: Call) -> list[Value]:
    unsupported = ["smooth_softmax", "sliding_window_cache", "k_quant_type", "v_quant_type"]
    _refuse(node, inputs=range(11, 17), attributes=unsupported, output=3)
    if not node.integer("causal", 1):
        raise Unsupported("it must be causal")
    counts = [node.integer("num_heads"), *[node.integer("kv_num_heads")] * 2]
    if node.optional(1):
        q, k, v = (_heads(node, node.input(n, [3]), count) for n, count in enumerate(counts))
    else:
        q, k, v = node.split(_heads(node, node.input(0, [3]), sum(counts)), 2, counts)
    (batch, length), pasts, total = q.shape[:2], (node.optional(3), node.optional(4)), node.input(6).data
    past = node.input(3, [4]).shape[2] if pasts[0] else 0
    # Where the past is known to be full, the new keys follow it. Otherwise seqlens_k says where they go.
    is_full = past == 0 or (batch == 1 and (not isinstance(past, int) or total == past + length))
    first = node.apply("max", node.apply("sub", _per_batch(node, node.input(5), 2), _count(node, length - 1, 1)), 0)
    first = _count(node, past, 1) if is_full else first
    if node.integer("do_rotary", 0):
        places = node.optional(9) or node.apply("add", first, _count(node, 0, length))
        angles = [_angles(node, node.input(n, [2]), places) for n in (7, 8)]
        rotation = Rotation.of(node, angles[0], angles[1], bool(node.integer("rotary_interleaved", 0)))
        q, k = rotation.turn(node, q), rotation.turn(node, k)
    keys, values = (_appended(node, old, new) for old, new in zip(pasts, (k, v), strict=True))
    window, bias = max(node.integer("local_window_size", -1), 0), node.optional(10)
    if is_full:
        return [_attend(node, q, keys, values, bias, past, window), keys, values]
    room = past + length if total is None else max(past, int(total.reshape(-1)[0]))
    keys, values = (_placed(node, cache, first, past, room) for cache in (keys, values))
    bias = _within(node, bias, _per_batch(node, first), (length, room), window - 1, 0)
    return [_attend(node, q, keys, values, bias, None), keys, values]


def _placed(node: Call, cache: Value, first: Value, past: int, room: int) -> Value:
    """Moves the keys after `past` to each sample's `first`, and leaves zeros after them."""
    place = _count(node, 0, room)
    moved = node.apply("min", node.apply("add", node.apply("sub", place, first), past), cache.shape[2])
    sources = node.apply("where", node.apply("less", place, first), place, moved)
    return node.gather(Gather(2, batch_dims=1), node.pad(cache, [(0, 0), (0, 0), (0, 1), (0, 0)]), sources)


def _angles(node: Call, table: Value, places: Value | None) -> Value:
    """The table's rows, with an axis for the heads."""
    return node.unsqueeze(node.gather(Gather(0), table, places) if places else table, [-2])


def _turned(node: Call, x: Value, heads: int, cos: Value, sin: Value) -> Value:
    y = Rotation.of(node, cos, sin, bool(node.integer("interleaved", 0))).turn(node, _heads(node, x, heads))
    return node.transpose(y, _SWAP) if len(x.shape) == 4 else node.reshape(y, x.shape)


@translates("RotaryEmbedding")
def rotary_embedding(node: Call) -> Value:
    cos, sin = (_angles(node, node.input(n, [2, 3]), node.optional(3)) for n in (1, 2))
    return _turned(node, node.input(0), node.integer("num_heads", 0), cos, sin)


@translates(MICROSOFT + "RotaryEmbedding", note="No packed batches.")
def microsoft_rotary_embedding(node: Call) -> Value:
    _refuse(node, attributes=["is_packed_batching"])
    x, places = node.input(0, [3, 4]), node.input(1)
    if places.size == 1:
        places = node.apply("add", node.cast(node.reshape(places, (1,)), INT32), _count(node, 0, x.shape[-2]))
    cos, sin = (_angles(node, node.input(n, [2]), places) for n in (2, 3))
    if pairs := node.integer("rotary_embedding_dim", 0) // 2:
        cos, sin = (node.slice(table, {len(table.shape) - 1: slice(pairs)}) for table in (cos, sin))
    return _turned(node, x, node.integer("num_heads", 0) or x.shape[-1] // max(2 * cos.shape[-1], 1), cos, sin)
