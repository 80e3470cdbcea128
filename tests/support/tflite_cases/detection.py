"""The heads of detectors. Scores take few values, so that many tie."""

import numpy as np

from tests.support.tflite_cases.table import SIZES, WIDE, makes, shape_of


@makes("TOPK_V2", (*WIDE, "int32", "int64"))
def top_k(net, label, dtype):
    shape, encoding = [*shape_of(net, 1, 3)[:-1], net.pick(*SIZES, 100, 1000)], net.encoding(dtype)
    x, k = net.input(shape, dtype, encoding, net.pick(None, (0, 9))), net.integer(1, min(shape[-1], 40))
    net.add(label, [x, net.constant(k)], [net.output(dtype, encoding), net.output("int32")])


@makes("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", ("float32",))
def suppress(net, label, dtype):
    count, scores = net.pick(*SIZES, 90), net.tensor(dtype)
    net.add("DEQUANTIZE", [net.input([count], "uint8", (1 / 16, 0), (0, 16))], [scores])
    limits = [net.pick(0.1, 0.3, 0.5), net.pick(0.0, 0.25), net.pick(0.0, 0.2, 0.5)][: 2 + label.endswith("5")]
    inputs = [net.input([count, 4], dtype, domain=(0, 1)), scores, net.constant(net.integer(1, 20))]
    outputs = [net.output(each) for each in (("int32", dtype, "int32") if len(limits) == 3 else ("int32", "int32"))]
    net.add(label, inputs + [net.constant(np.float32(limit)) for limit in limits], outputs)


@makes("TFLite_Detection_PostProcess", ("float32", "uint8"))
def post_process(net, label, dtype):
    """LiteRT leaves the rest of its outputs undefined in the fast mode, so that is given enough boxes to fill them."""
    regular, classes, is_byte = net.pick(True, False), net.integer(1, 5), dtype == "uint8"
    count, each = net.pick(3, 17, 60) if regular else 60, net.integer(1, 1 if is_byte or regular else min(classes, 2))
    offsets = net.input(
        [1, count, net.pick(4, 6)], dtype, (1 / 64, 128) if is_byte else None, None if is_byte else (-2, 2)
    )
    scores = net.input(
        [1, count, classes + net.integer(0, 1)], dtype, (1 / 16, 0) if is_byte else None, (0, 16 if is_byte else 1)
    )
    anchors = net.rng.uniform([0, 0, 0.1, 0.1], [1, 1, 0.4, 0.4], (count, 4))
    anchors = net.constant(np.uint8(anchors * 255), (1 / 255, 0)) if is_byte else net.constant(np.float32(anchors))
    options = {"max_detections": net.integer(1, 8), "max_classes_per_detection": each, "num_classes": classes}
    options |= {"use_regular_nms": regular, "detections_per_class": net.integer(1, 4), "nms_score_threshold": 0.25}
    options |= {
        "nms_iou_threshold": net.pick(0.1, 0.4),
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    }
    net.add_custom(label, [offsets, scores, anchors], [net.output("float32") for _ in range(4)], options)
