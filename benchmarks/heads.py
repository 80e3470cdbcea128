"""Estimates a 16x8 convolution, a spectrogram, a top-k and forests beside LiteRT or ONNX Runtime.

python -m benchmarks.heads [--target CORE] [CASE]...
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import edgec
from benchmarks.ruler.libraries import measure_library
from benchmarks.ruler.peers import measure_peer
from tests.support.onnx_models import ML, OnnxNet
from tests.support.tflite_models import TfliteNet


def convolution(folder: Path, bias: str) -> Path:
    """3x3, from 32 channels of 28x28 to 32."""
    net, path = TfliteNet(), folder / "model.tflite"
    w = net.constant(net.random([32, 3, 3, 32], "int8", (-127, 127)), (np.full(32, 1e-3), 0))
    b = net.constant(net.random([32], bias), (np.full(32, 1e-7), 0))
    x, y = net.input([1, 28, 28, 32], "int16", (1e-4, 0)), net.output("int16", (4e-4, 0), [1, 28, 28, 32])
    kind = getattr(net.schema.TensorType, bias.upper())
    net.add("CONV_2D", [x, w, b], [y], "Conv2D", strideH=1, strideW=1, quantizedBiasType=kind)
    path.write_bytes(net.content())
    return path


def spectrogram(folder: Path) -> Path:
    """The power of 512 points every 160, over a second at 16 kHz."""
    net = OnnxNet(folder)
    spectrum = net("STFT", net.input(1, 16000, 1), 160, np.hanning(512).astype(np.float32))
    return net.save(net("ReduceSumSquare", spectrum, [3], keepdims=0))


def top_k(folder: Path, length: int, k: int) -> Path:
    net = OnnxNet(folder)
    return net.save(*net("TopK", net.input(1, length), [k], outputs=2))


def forest(folder: Path, rows: int) -> Path:
    """100 fully grown trees over 20 features, for 3 classes."""
    net = OnnxNet(folder)
    x = net.rng.uniform(-1, 1, (1000, 20))
    classes = np.digitize(x[:, :6].sum(axis=1) + x[:, 6] * x[:, 7], [-0.6, 0.6])
    trees = [each.tree_ for each in RandomForestClassifier(random_state=0).fit(x, classes).estimators_]
    owners, ids = np.hstack([np.stack([np.full(t.node_count, n), range(t.node_count)]) for n, t in enumerate(trees)])
    feature, threshold, left, right, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "children_left", "children_right", "value")
    )
    leaves, labels = np.nonzero(value[:, 0] * (left < 0)[:, None])
    lists = {
        "nodes_treeids": owners,
        "nodes_nodeids": ids,
        "nodes_featureids": feature.clip(0),
        "nodes_values": threshold,
        "nodes_modes": np.where(left < 0, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": left.clip(0),
        "nodes_falsenodeids": right.clip(0),
        "class_treeids": owners[leaves],
        "class_nodeids": ids[leaves],
        "class_ids": labels,
        "class_weights": value[leaves, 0, labels] / len(trees),
        "classlabels_int64s": np.arange(3),
    }
    attributes = {name: array.tolist() for name, array in lists.items()}
    return net.save(*net(ML + "TreeEnsembleClassifier", net.input(rows, 20), outputs=2, **attributes))


CASES = {
    "conv-int64": partial(convolution, bias="int64"),
    "conv-int32": partial(convolution, bias="int32"),
    "spectrogram": spectrogram,
    "top-5-of-1000": partial(top_k, length=1000, k=5),
    "top-300-of-8400": partial(top_k, length=8400, k=300),
    "top-5-of-50000": partial(top_k, length=50000, k=5),
    "forest-1-row": partial(forest, rows=1),
    "forest-64-rows": partial(forest, rows=64),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cortex-a76")
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    options = parser.parse_args()
    print("| Case | Cycles | Peer's | Ratio |\n| --- | ---: | ---: | ---: |")
    for name in options.cases:
        with TemporaryDirectory() as folder:
            model = CASES[name](Path(folder))
            ours = measure_library(edgec.compile(model, options.target, name="net")).cycles
            peers = measure_peer(options.target, model).cycles
        print(f"| {name} | {ours:,} | {peers:,} | {peers / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
