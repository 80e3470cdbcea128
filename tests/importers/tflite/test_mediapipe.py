"""MediaPipe's custom operators, which LiteRT cannot load, against their geometry in NumPy."""

import struct

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from tests.support.tflite_models import TfliteNet, compiled


def turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize(("mode", "taps"), [(1, 2), (1, 3), (2, 3)])
def test_a_transposed_convolution_with_a_bias(mode, taps):
    net = TfliteNet()
    x, w, bias = (net.random(shape, "float32") for shape in ([1, 3, 4, 5], [6, taps, taps, 5], [6]))
    inputs = [net.input(x.shape, "float32"), net.constant(w), net.constant(bias)]
    net.add_custom("Convolution2DTransposeBias", inputs, [net.output("float32")], struct.pack("<3i", mode, 2, 2))
    full = np.zeros((4 + taps, 6 + taps, 6)) + bias
    for i, j in np.ndindex(taps, taps):
        full[i : i + 5 : 2, j : j + 7 : 2] += x[0] @ w[:, i, j].T
    down, across = (taps - 1, taps - 2) if mode == 1 else (0, 0)  # what is cropped, for an odd and an even side
    expected = full[down // 2 :, across // 2 :][: len(full) - down, : full.shape[1] - across]
    np.testing.assert_allclose(compiled(net.content(), "cortex-a76")(x)[0][0], expected, atol=1e-4)


def test_a_crop_around_landmarks():
    net, chosen = TfliteNet(), [1, 2, 4, 7]
    landmarks, image = net.random([1, 9, 3], "float32", (0, 11)), net.random([1, 12, 10, 5], "float32")
    points, pixels = (net.input(each.shape, "float32") for each in (landmarks, image))
    matrix, size = net.output("float32"), {"output_height": 4, "output_width": 6}
    options = {"left_rotation_idx": 3, "right_rotation_idx": 5, "subset_idxs": chosen, "scale_x": 1.5, "scale_y": 1.2}
    net.add_custom("Landmarks2TransformMatrix", [points], [matrix], {**options, **size, "target_rotation_radians": 0.4})
    net.add_custom("TransformLandmarks", [points, matrix], [net.output("float32")], {})
    net.add_custom("TransformTensorBilinear", [pixels, matrix], [net.output("float32")], size)
    found, moved, crop = compiled(net.content(), "cortex-a53")(landmarks, image)

    plane = landmarks[0, :, :2]
    angle = 0.4 - np.arctan2(*(plane[5] - plane[3])[::-1])
    upright = plane[chosen] @ turn(angle).T
    linear = turn(-angle) * np.ptp(upright, axis=0) * [1.5 / 6, 1.2 / 4]
    shift = turn(-angle) @ (upright.min(axis=0) + upright.max(axis=0)) / 2 - linear @ [3, 2]
    expected = np.eye(4)
    expected[:2, :2], expected[:2, 3] = linear, shift
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    np.testing.assert_allclose(moved[0], np.c_[plane @ linear.T + shift, landmarks[0, :, 2]], atol=1e-4)
    places = (np.indices((4, 6))[::-1].transpose(1, 2, 0) + 0.5) @ linear.T + shift - 0.5
    samples = [map_coordinates(image[0, ..., c], places.transpose(2, 0, 1)[::-1], order=1) for c in range(5)]
    assert 0 < np.count_nonzero(samples[0]) < 24
    np.testing.assert_allclose(crop[0], np.stack(samples, -1), atol=1e-4)
