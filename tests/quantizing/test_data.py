"""Pictures, arrays and labels as people really save them."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgec
from edgec.driver.labels import read_labels
from edgec.driver.options import no_progress
from edgec.driver.samples import read_samples
from edgec.images.preprocessing import Preprocessing
from edgec.runtimes.native import Socket
from tests.support.command import edgec as command
from tests.support.onnx_models import F, OnnxNet
from tests.support.samples import digits_model

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
NCHW = Socket("image", (None, 3, 4, 6), "float32")
RAW = Preprocessing(0, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/cats").mkdir(parents=True)


def read(path="photos", *inputs, how=RAW):
    return read_samples(Path(path), inputs or [NCHW], {}, how, no_progress)


def test_every_way_of_saving_a_picture_gives_the_same_pixels():
    picture, sideways = Image.fromarray(PIXELS), Image.Exif()
    sideways[0x112] = 6
    picture.save("photos/plain.PNG")
    picture.convert("RGBA").save("photos/cats/alpha.png")
    picture.quantize(256).save("photos/palette.gif")
    picture.transpose(Image.Transpose.ROTATE_90).save("photos/phone.png", exif=sideways)
    for clutter in ("._plain.PNG", ".DS_Store", "notes.txt"):
        Path("photos", clutter).write_text("not a picture")
    samples = read()
    assert samples.names == ["cats/alpha.png", "palette.gif", "phone.png", "plain.PNG"]
    for (sample,) in samples:
        np.testing.assert_array_equal(sample, PIXELS.transpose(2, 0, 1)[None].astype(F), strict=True)


def test_deep_grey_pictures_are_not_clipped():
    Image.fromarray(PIXELS[..., 0].astype("uint16") * 257).save("photos/deep.png")
    np.testing.assert_array_equal(read("photos", Socket("x", (1, 4, 6, 1), "uint8"))[0][0][0], PIXELS[..., :1])


def test_order_mean_and_fit():
    Image.fromarray(PIXELS).save("photos/a.png")
    wanted = ((PIXELS - np.array([1, 2, 3])) / [4, 5, 6])[..., ::-1]
    for fit, shape in (("letterbox", (1, 8, 6, 3)), ("crop", (1, 4, 2, 3)), ("stretch", (1, None, None, 3))):
        (got,) = read("photos", Socket("x", shape, "float32"), how=Preprocessing((1, 2, 3), (4, 5, 6), "bgr", fit))[0]
        shown, part = got[0, 2:6] if fit == "letterbox" else got[0], wanted[:, 2:4] if fit == "crop" else wanted
        np.testing.assert_allclose(shown, part, atol=1e-5)


def test_arrays_count_samples_in_place_of_the_batch_or_before_it():
    stack = np.arange(5 * 72).reshape(5, 3, 4, 6)
    np.save("instead.npy", stack)
    np.savez("before.npz", length=np.arange(5), image=stack[:, None].astype(">f4"))
    plain = Preprocessing()
    np.testing.assert_array_equal(read("instead.npy", how=plain)[4][0], stack[4:].astype(F), strict=True)
    image, length = read("before.npz", NCHW, Socket("length", (), "int32"), how=plain)[4]
    assert np.array_equal(image, stack[4:]) and (length.dtype, length.shape, length) == ("int32", (), 4)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((5, 4, 6, 3)), r"Nx3x4x6.*transpose\(0, 3, 1, 2\)"),
        (np.ones((5, 3, 4, 7)), "5x3x4x7.*Save an array of that shape"),
        (np.ones((0, 3, 4, 6)), r"\[0\] samples"),
        (np.full((2, 3, 4, 6), np.nan), "NaN"),
        (np.full((2, 3, 4, 6), 0.5), "at most 0.5.*expect 0 to 255"),
        (np.float32(3), "Save an array"),
    ],
)
def test_bad_arrays_are_named(array, message):
    np.save("bad.npy", array)
    with pytest.raises(edgec.UsageError, match=f"bad.npy.*{message}"):
        read("bad.npy")


def test_bad_folders_are_named():
    with pytest.raises(edgec.UsageError, match="photos holds no pictures"):
        read()
    Image.fromarray(np.tile(PIXELS, (9, 9, 1))).save("photos/cut.jpg")
    whole = Path("photos/cut.jpg").read_bytes()
    for content in (whole[:-200], b"", b"<html>"):
        Path("photos/cut.jpg").write_bytes(content)
        with pytest.raises(edgec.UsageError, match=r"photos/cut\.jpg.*Remove it"):
            read()
    with pytest.raises(edgec.UsageError, match=r"not one picture.*\.npy"):
        read("photos", Socket("audio", (1, 16000), "float32"))


@pytest.mark.parametrize(("std", "verdict"), [("1", "too large"), ("128", None), ("65025", "too small")])
def test_pictures_on_the_wrong_scale_are_noticed(std, verdict, tmp_path):
    net = OnnxNet(tmp_path)
    net.save(net("Conv", net.input(1, 3, 4, 6), net.random(8, 3, 1, 1)))
    for number in range(6):
        Image.fromarray(np.roll(PIXELS, number)).save(f"photos/{number}.png")
    with warnings.catch_warnings(action="always"):
        said = command("quantize", net.path, "--calibration", "photos", "--std", std, "-o", "int8.onnx").stderr
    assert verdict in said if verdict else not said


@pytest.mark.parametrize(
    "text", ["3\n1\n", "file,label\r\nb c.png,1\r\ncats\\a.png,3\r\n\r\n", '"a.png";"3"\nb c\t1', "\ufeff3\r1"]
)
def test_labels_in_any_usual_form(text):
    Path("labels.csv").write_bytes(text.encode())
    assert read_labels(Path("labels.csv"), ["cats/a.png", "b c.png"]) == [3, 1]


@pytest.mark.parametrize(("text", "message"), [("3", "1 labels for 2"), ("3\ncat", "line 2"), ("a.png 3", "for b.png")])
def test_bad_labels_are_named(text, message):
    Path("labels.txt").write_text(text)
    with pytest.raises(edgec.UsageError, match=message):
        read_labels(Path("labels.txt"), ["a.png", "b.png"])


def test_compare_gives_the_accuracy_of_an_integer_model(tmp_path):
    model = digits_model(tmp_path).rename("<b>digits.tflite")
    np.save("four.npy", np.tile(np.load("digits.npy"), (4, 1)))
    Path("labels.txt").write_text("2\n2\n2\n7\n")
    words = ("compare", model, model, "--data", "four.npy", "--labels", "labels.txt")
    facts = json.loads(command(*words, "--json", "--report", "r.html").stdout)
    assert facts["model"]["accuracy"] == 0.75 and facts["reference"] == facts["model"]
    assert facts["outputs"] == [{"name": "probabilities", "error": 0, "parts": {}, "top1_agreement": 1}]
    assert "75.0%" in command(*words).stdout and "<b>" not in Path("r.html").read_text()
