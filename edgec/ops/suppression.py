"""Non-maximum suppression. Boxes leave a heap best first, and meet only the boxes that were kept before them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edgec import script as T
from edgec import te
from edgec.ir.stmt import PrimFunc
from edgec.lang.extern import extern
from edgec.ops.operator import Derived, Operand
from edgec.ops.shapes import require


class Suppress(Derived):
    """Of boxes[batch, box, 4], as two opposite corners, scores[batch, class, box], and limits.

    The limits are the thresholds of overlap and of score, and sigma. The results are the kept boxes' indices and
    scores, [batch, class, most] and zero at the end, and their counts [batch, class]. The defaults are ONNX's.
    """

    most: int
    keeps_equal_score: bool = False  # whether a score at the threshold passes
    # TFLite's builtins drop an overlap at the threshold too. They put a kept box back in the heap until it drops
    # itself, and leave equal scores in the order that the heap gives, where the others prefer the lower index.
    requeues: bool = False
    soft: bool = False  # an overlap under the threshold lowers the score by exp(-overlap**2 / (2 sigma))

    def compute(self, boxes: Operand, scores: Operand, limits: Operand) -> Sequence[te.Tensor]:
        fits = scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"boxes of shape {list(boxes.shape)} do not suit scores of shape {list(scores.shape)}")
        return extern(_suppression(self, *scores.shape), [boxes, scores, limits])


def _suppression(rules: Suppress, batches: int, classes: int, length: int) -> PrimFunc:
    most, soft, requeues = rules.most, rules.soft, rules.requeues

    def is_before(scores: Any, box: te.Value, other: te.Value) -> te.Value:
        return scores[box] > scores[other] if requeues else _ranks_above(scores[box], box, scores[other], other)

    @T.prim_func
    def suppression(
        boxes: T.Buffer((batches, length, 4), "float32"),
        scores: T.Buffer((batches, classes, length), "float32"),
        limits: T.Buffer((3,), "float32"),
        kept: T.Buffer((batches, classes, most), "int32"),
        kept_scores: T.Buffer((batches, classes, most), "float32"),
        counts: T.Buffer((batches, classes), "int32"),
    ) -> None:
        for b, c in T.grid(batches, classes):
            heap = T.alloc_buffer((length,), "int32")
            current = T.alloc_buffer((length,), "float32")
            met = T.alloc_buffer((length,), "int32")  # how many kept boxes each has been compared with
            for n in range(most):
                kept[b, c, n] = 0
                kept_scores[b, c, n] = 0
            size, count = 0, 0
            for box in range(length):
                if scores[b, c, box] >= limits[1] if rules.keeps_equal_score else scores[b, c, box] > limits[1]:
                    current[box] = scores[b, c, box]
                    met[box] = 0
                    hole = size
                    size += 1
                    for _ in range(_level(hole)):
                        if is_before(current, box, heap[hole - 1 >> 1]):
                            heap[hole] = heap[hole - 1 >> 1]
                            hole = hole - 1 >> 1
                    heap[hole] = box
            wanted = min(size, most)
            for _ in range(most if soft else 1):  # lowered scores return to the heap, once for each box that is kept
                for _ in range(size + wanted if count < wanted else 0):
                    if size > 0 and count < wanted:
                        box = heap[0]
                        size -= 1
                        hole = 0
                        for _ in range(_level(size)):
                            left, right = 2 * hole + 1, min(2 * hole + 2, size - 1)
                            if left < size:
                                child = left if is_before(current, heap[left], heap[right]) else right
                                heap[hole] = heap[child]
                                hole = child
                        score, stays = current[box], True
                        for n in range(count - met[box]):
                            if stays:
                                overlap = _overlap(boxes, b, box, kept[b, c, count - 1 - n])
                                stays = not (overlap >= limits[0] if requeues else overlap > limits[0])
                                if soft and limits[2] > 0:
                                    score *= T.exp(-0.5 / limits[2] * overlap * overlap)
                        met[box] = count
                        if stays and score == current[box]:
                            kept[b, c, count] = box
                            kept_scores[b, c, count] = score
                            count += 1
                        # First the heap's last box fills the hole at the bottom; then this box may return.
                        moved = heap[size]
                        returns = requeues and stays and score > limits[1]
                        for turn in range(2 if returns else 1):
                            if turn == 1:
                                moved, hole = box, size
                                current[box] = score
                                size += 1
                            for _ in range(_level(hole)):
                                if is_before(current, moved, heap[hole - 1 >> 1]):
                                    heap[hole] = heap[hole - 1 >> 1]
                                    hole = hole - 1 >> 1
                            heap[hole] = moved
            counts[b, c] = count

    return suppression


def _ranks_above(score: te.Value, box: te.Value, other_score: te.Value, other: te.Value) -> te.Value:
    return (score > other_score) | ((score == other_score) & (box < other))


def _level(place: te.Value) -> te.Value:
    """How far below the heap's root a place is."""
    return 31 - te.clz(place + 1)


def _overlap(boxes: Any, batch: te.Value, first: te.Value, second: te.Value) -> te.Value:
    """Intersection over union; 0 if either box is empty."""

    def span(box: te.Value, axis: int) -> tuple[te.Value, te.Value]:
        ends = boxes[batch, box, axis], boxes[batch, box, axis + 2]
        return te.minimum(*ends), te.maximum(*ends)

    one, other = ([span(box, axis) for axis in (0, 1)] for box in (first, second))
    area, other_area = ((rows[1] - rows[0]) * (columns[1] - columns[0]) for rows, columns in (one, other))
    height, width = (
        te.maximum(te.minimum(a[1], b[1]) - te.maximum(a[0], b[0]), 0) for a, b in zip(one, other, strict=True)
    )
    return te.if_then_else((area > 0) & (other_area > 0), height * width / (area + other_area - height * width), 0)
