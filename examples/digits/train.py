"""Trains a small classifier on scikit-learn's 8x8 digits, and writes it as an int8 TFLite model.

    python examples/digits/train.py digits.tflite

Beside the model goes digits.npy, a quantised test image for `edgec run`. Nothing is downloaded.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import tflite
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits


@dataclass
class Tensor:
    """real = scale * (stored - zero_point). A constant has `data`."""

    name: str
    shape: tuple[int, ...]
    scale: float
    zero_point: int = 0
    data: np.ndarray | None = None

    def quantize(self, real):
        return np.clip(np.round(real / self.scale) + self.zero_point, -128, 127).astype(np.int8)


def activation(name, seen):
    """An int8 tensor that spans the values seen in training, and zero."""
    low, high = min(seen.min(), 0), max(seen.max(), 0)
    scale = float(np.float32((high - low) / 255))
    return Tensor(name, (1, seen.shape[1]), scale, round(-128 - low / scale))


def quantized_layers(classifier, images):
    """The tensors, the input first and the output last; and each operator as (code, inputs, output, has_relu)."""
    tensors, operators, values = [activation("pixels", images)], [], images
    for number, (weights, bias) in enumerate(zip(classifier.coefs_, classifier.intercepts_, strict=True)):
        is_hidden = number < len(classifier.coefs_) - 1
        values = np.maximum(values @ weights + bias, 0 if is_hidden else -np.inf)
        source = len(tensors) - 1
        scale = float(np.float32(np.abs(weights).max() / 127))
        sum_scale = scale * tensors[source].scale
        tensors += [
            Tensor(f"weights{number}", weights.T.shape, scale, data=np.round(weights.T / scale).astype(np.int8)),
            Tensor(f"bias{number}", bias.shape, sum_scale, data=np.round(bias / sum_scale).astype("<i4")),
            activation(f"hidden{number}" if is_hidden else "logits", values),
        ]
        inputs = [source, source + 1, source + 2]
        operators.append((tflite.BuiltinOperator.FULLY_CONNECTED, inputs, source + 3, is_hidden))
    operators.append((tflite.BuiltinOperator.SOFTMAX, [len(tensors) - 1], len(tensors), False))
    tensors.append(Tensor("probabilities", tensors[-1].shape, 1 / 256, -128))
    return tensors, operators


class ModelWriter:
    """Builds the tables of TFLite's schema, whose generated functions are named `TableAddField`."""

    def __init__(self):
        self.builder = flatbuffers.Builder()

    def table(self, kind, **fields):
        getattr(tflite, f"{kind}Start")(self.builder)
        for field, value in fields.items():
            getattr(tflite, f"{kind}Add{field}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def numbers(self, values, dtype=np.int32):
        return self.builder.CreateNumpyVector(np.asarray(values, dtype))

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def buffer(self, data):
        if data is None:
            return self.table("Buffer")
        self.builder.Prep(16, data.nbytes)  # runtimes read constants in place
        return self.table("Buffer", Data=self.builder.CreateByteVector(data.tobytes()))

    def tensor(self, tensor, buffer):
        is_bias = tensor.data is not None and tensor.data.itemsize == 4
        scale, zero_point = self.numbers([tensor.scale], np.float32), self.numbers([tensor.zero_point], np.int64)
        return self.table(
            "Tensor",
            Name=self.builder.CreateString(tensor.name),
            Shape=self.numbers(tensor.shape),
            Type=tflite.TensorType.INT32 if is_bias else tflite.TensorType.INT8,
            Buffer=buffer,
            Quantization=self.table("QuantizationParameters", Scale=scale, ZeroPoint=zero_point),
        )

    def operator(self, codes, code, inputs, output, has_relu):
        if code == tflite.BuiltinOperator.SOFTMAX:
            kind, fields = "SoftmaxOptions", {"Beta": 1.0}
        else:
            function = tflite.ActivationFunctionType.RELU if has_relu else tflite.ActivationFunctionType.NONE
            kind, fields = "FullyConnectedOptions", {"FusedActivationFunction": function}
        return self.table(
            "Operator",
            OpcodeIndex=codes.index(code),
            Inputs=self.numbers(inputs),
            Outputs=self.numbers([output]),
            BuiltinOptionsType=getattr(tflite.BuiltinOptions, kind),
            BuiltinOptions=self.table(kind, **fields),
        )

    def model(self, tensors, operators):
        codes = sorted({code for code, *_ in operators})
        graph = self.table(
            "SubGraph",
            Tensors=self.tables([self.tensor(tensor, 1 + number) for number, tensor in enumerate(tensors)]),
            Operators=self.tables([self.operator(codes, *operator) for operator in operators]),
            Inputs=self.numbers([0]),
            Outputs=self.numbers([len(tensors) - 1]),
        )
        kinds = [self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code) for code in codes]
        buffers = [self.buffer(data) for data in (None, *(tensor.data for tensor in tensors))]
        root = self.table(
            "Model",
            Version=3,
            OperatorCodes=self.tables(kinds),
            Subgraphs=self.tables([graph]),
            Buffers=self.tables(buffers),
        )
        self.builder.Finish(root, file_identifier=b"TFL3")
        return bytes(self.builder.Output())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, default=Path("digits.tflite"))
    path = parser.parse_args().model

    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    classifier = MLPClassifier((48,), learning_rate_init=0.01, tol=1e-3, random_state=0)
    with threadpool_limits(1):  # on matrices this small, more threads only wait for each other
        classifier.fit(train_images, train_labels)
    tensors, operators = quantized_layers(classifier, train_images)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(ModelWriter().model(tensors, operators))
    np.save(path.with_suffix(".npy"), tensors[0].quantize(test_images[:1]))
    accuracy = classifier.score(test_images, test_labels)
    print(f"Wrote {path}: {accuracy:.1%} right on {len(test_labels)} unseen images, before quantisation.")
    print(f"Wrote {path.with_suffix('.npy')}: an image of a {test_labels[0]}.")


if __name__ == "__main__":
    main()
