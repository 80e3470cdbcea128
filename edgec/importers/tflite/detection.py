"""The heads of detectors."""

from __future__ import annotations

import math

from edgec.importers.tflite.site import FLOAT, INTEGERS, NUMBERS, REAL, Site, converts
from edgec.ir.dtypes import FLOAT32, INT16
from edgec.ops.movement import Gather
from edgec.ops.operator import Value
from edgec.ops.quantized.convert import Dequantize
from edgec.ops.reduction import Reduce
from edgec.ops.shapes import require
from edgec.ops.suppression import Suppress
from edgec.ops.top_k import TopK


@converts("TOPK_V2", NUMBERS)
def _top_k(site: Site) -> list[Value]:
    values, places = site.emit_all(TopK(site.integers(1, "k", 1)[0]), site.input())
    require(site.output(index=1).dtype in (INT16, *INTEGERS), "its positions must be integers")
    return [values, site.cast(places, site.output(index=1).dtype)]


@converts("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", FLOAT)
def _suppress(site: Site) -> list[Value]:
    boxes, scores, is_soft = site.input(0, [2]), site.input(1, [1]), site.label.endswith("5")
    limits = [site.input(3), site.input(4), site.input(5) if is_soft else site.literal(0, FLOAT32)]
    site.same_type(boxes, scores, *limits)
    (most,) = site.integers(2, "most boxes", 1)
    require(most > 0, "it may keep no box")
    operator = Suppress(most, requeues=True, soft=limits[2].data is None or bool(limits[2].data.any()))
    packed = site.concat([site.reshape(limit, (1,)) for limit in limits], 0)
    kept, kept_scores, count = site.emit_all(
        operator, site.unsqueeze(boxes, [0]), site.unsqueeze(scores, [0, 1]), packed
    )
    return [*(site.reshape(each, (most,)) for each in (kept, kept_scores)[: 1 + is_soft]), site.reshape(count, ())]


@converts("TFLite_Detection_PostProcess", REAL)
def _post_process(site: Site) -> list[Value]:
    """Gives the corners, the classes and the scores of the detections, which are zero at the end, and their number."""
    most, classes = site.setting("max_detections", int), site.setting("num_classes", int)
    each, scores = site.setting("max_classes_per_detection", int), site.input(1, [3])
    fits = scores.shape[0] == 1 and 0 < classes <= scores.shape[2] and most > 0 and each > 0
    require(fits, f"its options do not suit scores of shape {list(scores.shape)}")
    scores = site.slice(site.squeeze(scores, [0]), {1: slice(-classes, None)})  # without the background
    boxes = _corners(site)
    limits = site.literal([*(site.setting(f"nms_{name}_threshold", float) for name in ("iou", "score")), 0], FLOAT32)

    def suppress(count: int, rows: Value) -> list[Value]:
        operands = site.unsqueeze(boxes, [0]), site.reshape(_real(site, rows), (1, -1, scores.shape[0])), limits
        return [site.squeeze(x, [0]) for x in site.emit_all(Suppress(count, keeps_equal_score=True), *operands)]

    if site.setting("use_regular_nms", bool, False):
        room = min(site.setting("detections_per_class", int, 100), most)
        require(room > 0, "it may keep no box")
        kept, found, counts = suppress(room, site.transpose(scores, (1, 0)))
        is_found = site.apply("less", site.indices(found.shape, 1), site.unsqueeze(counts, [1]))
        found = site.reshape(site.apply("where", is_found, found, -math.inf), (-1,))
        best, places = site.emit_all(TopK(min(most, found.size)), found)
        rows, labels = site.emit(Gather(0), site.reshape(kept, (-1,)), places), site.apply("div", places, room)
        count, spread = site.apply("min", site.reduce("sum", counts, [0]), most), 1
        best, labels = site.unsqueeze(best, [1]), site.unsqueeze(labels, [1])
    else:
        kept, _, count = suppress(most, site.emit(Reduce("max", (1,)), scores, like=scores))
        rows, spread = site.squeeze(kept, [0]), each
        best, labels = site.emit_all(TopK(min(each, classes)), _real(site, site.emit(Gather(0), scores, rows)))
    corners = site.expand(site.unsqueeze(site.emit(Gather(0), boxes, rows), [1]), (*best.shape, 4))

    def listed(x: Value) -> Value:
        x = site.apply("where", site.apply("less", site.indices(x.shape, 0), count), site.cast(x, FLOAT32), 0)
        x = site.reshape(site.pad(x, [(0, 0), (0, spread - x.shape[1]), (0, 0)][: len(x.shape)]), (1, -1, *x.shape[2:]))
        return site.pad(x, [(0, 0), (0, most * each - x.shape[1]), (0, 0)][: len(x.shape)])

    return [listed(corners), listed(labels), listed(best), site.cast(count, FLOAT32)]


def _real(site: Site, x: Value) -> Value:
    if x.dtype == FLOAT32:
        return x
    site.quantized(x)
    return site.emit(Dequantize(), x)


def _corners(site: Site) -> Value:
    """From each anchor's centre and size, and the offsets from those: [box, (top, left, bottom, right)]."""
    offsets, anchors = site.squeeze(_real(site, site.input(0, [3])), [0]), _real(site, site.input(2, [2]))
    scales = site.literal([site.setting(f"{name}_scale", float) for name in "yxhw"], FLOAT32)
    shift, growth = site.split(site.apply("div", site.slice(offsets, {1: slice(4)}), scales), 1, [2, 2])
    centre, size = site.split(anchors, 1, [2, 2])
    centre = site.apply("add", site.apply("mul", shift, size), centre)
    half = site.apply("mul", site.apply("exp", growth), site.apply("mul", size, 0.5))
    return site.concat([site.apply("sub", centre, half), site.apply("add", centre, half)], 1)
