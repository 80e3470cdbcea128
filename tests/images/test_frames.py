"""`--frame`, against a NumPy conversion of the whole frame; and users' kernels around a model."""

import json
import re

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.devices.emulator import Emulator
from tests.support.command import edgec as command
from tests.support.needs import need_shared
from tests.support.onnx_models import F, OnnxNet
from tests.support.samples import digits_model
from tests.support.tflite_models import TfliteNet

RNG = np.random.default_rng(0)
MEAN, STD = np.array([123.7, 116.3, 103.5]), np.array([58.4, 57.1, 57.4])
MATRICES = {  # luma's gain and black, then red from V, green from U and V, and blue from U
    "jpeg": (1, 0, 1.402, 0.344136, 0.714136, 1.772),
    "bt601": (1.164384, 16, 1.596027, 0.391762, 0.812968, 2.017232),
    "bt709": (1.164384, 16, 1.792741, 0.213249, 0.532909, 2.112402),
}


def to_rgb(frame, kind, width, height, colorspace="jpeg"):
    frame = frame.astype(float)
    if kind in ("rgb", "bgr", "gray"):
        return np.dstack([frame] * 3) if kind == "gray" else frame[..., :: 1 if kind == "rgb" else -1]
    if kind == "yuyv":
        y, u, v = frame[..., 0], frame[:, ::2, 1].repeat(2, 1), frame[:, 1::2, 1].repeat(2, 1)
    else:
        y, rest = frame[:height], frame[height:].reshape(-1)
        planes = (rest[::2], rest[1::2]) if kind == "nv12" else np.split(rest, 2)
        u, v = (plane.reshape(height // 2, width // 2).repeat(2, 0).repeat(2, 1) for plane in planes)
    gain, black, rv, gu, gv, bu = MATRICES[colorspace]
    y, u, v = gain * (y - black), u - 128, v - 128
    return np.dstack([y + rv * v, y - gu * u - gv * v, y + bu * u]).clip(0, 255)


def resized(picture, height, width, fit="stretch"):
    shrinks = np.divide(picture.shape[:2], (height, width))
    for axis, room in enumerate((height, width)):
        size = picture.shape[axis]
        shown = round(size / shrinks.max()) if fit == "letterbox" else room
        scale = shrinks.min() if fit == "crop" else size / shown
        at = (np.arange(shown) + 0.5 - shown / 2) * scale + size / 2 - 0.5
        picture = np.apply_along_axis(lambda line, at=at: np.interp(at, range(len(line)), line), axis, picture)
        padding = [(0, 0)] * 3
        padding[axis] = (room - shown) // 2, (room - shown + 1) // 2
        picture = np.pad(picture, padding, constant_values=114)
    return picture


def seen_by(model, frame, target="cortex-a76", **options):
    library = edgec.compile(model, target, frame=frame, **options)
    pixels = RNG.integers(0, 256, library.binary.entries[0].ports[0].shape, "uint8")
    kind, size, *colorspace = frame.split(":")
    (got,) = library.run(pixels, parallel="threads" in options)
    return got, to_rgb(pixels, kind, *map(int, size.split("x")), *colorspace), library


def identity(folder, *shape):
    net = OnnxNet(folder)
    return net.save(net("Identity", net.input(*shape)))


def integer_identity(folder, shape, dtype, scale, zero_point):
    net = TfliteNet()
    x = net.input(shape, dtype, (scale, zero_point))
    net.add("RESHAPE", [x, net.constant(shape)], [net.output(dtype, (scale, zero_point))])
    (folder / "model.tflite").write_bytes(net.content())
    return folder / "model.tflite"


@pytest.mark.parametrize(
    ("frame", "fit", "order"),
    [
        ("nv12:70x38", "stretch", "rgb"),
        ("nv12:12x8:bt601", "letterbox", "bgr"),
        ("i420:38x70:bt709", "crop", "rgb"),
        ("yuyv:50x33", "letterbox", "rgb"),
        ("rgb:21x19", "crop", "bgr"),
        ("bgr:9x64", "letterbox", "rgb"),
        ("gray:1x1", "stretch", "rgb"),
    ],
)
def test_every_format_and_fit(frame, fit, order, tmp_path):
    got, rgb, _ = seen_by(identity(tmp_path, 1, 3, 19, 21), frame, mean=MEAN, std=STD, fit=fit, order=order)
    wanted = ((resized(rgb, 19, 21, fit) - MEAN) / STD)[..., :: 1 if order == "rgb" else -1]
    np.testing.assert_allclose(got[0].transpose(1, 2, 0), wanted, rtol=0, atol=0.15 / 57)


@pytest.mark.parametrize("frame", ["rgb:40x30", "nv12:40x30", "yuyv:40x30:bt601"])
def test_a_model_of_one_channel_gets_grey(frame, tmp_path):
    got, rgb, library = seen_by(identity(tmp_path, 1, 9, 20, 1), frame, "cortex-a53", threads=2)
    if frame[0] == "r":
        wanted = rgb @ [[0.299], [0.587], [0.114]]
    else:  # the luma itself
        pixels = RNG.integers(0, 256, library.binary.entries[0].ports[0].shape, "uint8")
        luma = pixels[:30] if frame[0] == "n" else ((pixels[..., 0] - 16.0) * 255 / 219).clip(0, 255)
        (got,), wanted = library.run(pixels), luma[..., None]
    np.testing.assert_allclose(got[0], resized(wanted, 9, 20), atol=0.15)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "options"),
    [
        ("int8", 0.0186, -14, {"mean": MEAN, "std": STD}),
        ("uint8", 1 / 128, 128, {"mean": 128, "std": 128}),
        ("int8", 1 / 255, -128, {}),
    ],
)
def test_an_integer_input_is_within_one_step(dtype, scale, zero_point, options, tmp_path):
    model = integer_identity(tmp_path, (1, 20, 33, 3), dtype, scale, zero_point)
    got, rgb, library = seen_by(model, "nv12:96x54", "cortex-a72", **options)
    real = (resized(rgb, 20, 33) - options.get("mean", 0)) / options.get("std", 255)
    assert np.abs(got[0] - (real / scale + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).max() < 0.7
    assert "exactly equal" in library.check()


def test_the_header_and_the_manifest_map_back_to_the_frame(tmp_path):
    words = (identity(tmp_path, 1, 3, 32, 32), "--frame", "x0=NV12:128x72", "--fit", "letterbox")
    manifest = json.loads(command("compile", *words, "--board", "rpi5", "-o", tmp_path, "--json").stdout)
    header = dict(re.findall(r"#define MODEL_INPUT0_([XY]_\w+) \(?(\S+?)f", (tmp_path / "model.h").read_text()))
    wanted = {"x_scale": 4, "x_offset": 0, "y_scale": 4, "y_offset": -28}
    assert {name.lower(): float(text) for name, text in header.items()} == wanted
    assert manifest["entries"][0]["ports"][0]["frame"] == {"format": "nv12", "width": 128, "height": 72, **wanted}
    assert json.loads(command("inspect", *words, "--json").stdout)["inputs"][0]["shape"] == [108, 128]
    command("tune", *words, "--board", "rpi5", "--records", tmp_path / "r.jsonl", "--trials", 0, "--jobs", 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--frame nv21:8x8", "one of rgb"),
        ("--frame nv12:9x8", "even sizes"),
        ("--frame image=rgb:8x8", "--frame t0=rgb:8x8"),
        ("--frame rgb:8x8 --mean 0", "would saturate"),
        ("--frame rgb:8x8 --std 1,2", "one number or three"),
        ("--mean 128", "are for a frame"),
    ],
)
def test_mistakes(words, message, tmp_path):
    model = integer_identity(tmp_path, (1, 4, 4, 3), "int8", 1 / 128, 0)
    assert message in command("compile", model, "--board", "rpi5", "-o", tmp_path, *words.split(), status=2).stderr


@T.prim_func
def best(label: T.Buffer((), "int32"), scores: T.Buffer((10,), "int8"), least: T.Buffer((), "int8")):
    found = -1
    for i in range(10):
        if scores[i] > least[()]:
            found = i
    label[()] = found


def test_kernels_go_before_and_after_a_model(tmp_path):
    model, pixels = digits_model(tmp_path), np.load(tmp_path / "digits.npy")
    x = te.placeholder((64,), "float32", name="backwards")
    flip = te.create_prim_func([x, te.compute((64,), lambda i: te.sat_cast(x[63 - i].astype("int32"), "int8"))])
    library = edgec.compile(model, "cortex-a76", name="net", before=flip, after=edgec.Schedule(best))
    assert "net_run(const float *backwards, const int8_t *least, int32_t *label, void *workspace)" in library.header
    assert [library.run(pixels[0, ::-1].astype(F), np.int8(least))[0] for least in (0, 127)] == [2, -1]
    assert library.check()
    with pytest.raises(edgec.UsageError, match=r"the model gives 'probabilities' as int8 \[1, 10\], but .* float32"):
        edgec.compile(model, "cortex-a76", after=flip)


@pytest.mark.slow
def test_a_720p_frame_costs_mobilenet_under_a_tenth(tmp_path):
    options = {"mean": 127.5, "std": 127.5}
    model = need_shared("models/tf2_mobilenet_v2_1.0_224_ptq.tflite")
    plain, framed = (edgec.compile(model, "cortex-a76", **how) for how in ({}, {"frame": "nv12:1280x720", **options}))
    port = plain.binary.entries[0].ports[0]
    same = integer_identity(tmp_path, port.shape, "uint8", port.scale, port.zero_point)
    got, rgb, _ = seen_by(same, "nv12:1280x720", **options)
    assert np.abs(got[0] - ((resized(rgb, 224, 224) / 127.5 - 1) / port.scale + port.zero_point).clip(0, 255)).max() < 1
    before, after = (Emulator("cortex-a76").measure(each.binary).value for each in (plain, framed))
    assert after < 1.1 * before, (before, after)
