"""Stand-ins for what the manual's camera loop needs and CI lacks: PyTorch's export, photographs and the camera."""

import os
import zipfile

import numpy as np
from PIL import Image

from tests.support.firmware import call
from tests.support.needs import need_arm64_python
from tests.support.onnx_models import F, OnnxNet

CAMERA = """
import numpy as np

class Picamera2:
    colours = [(76, 85, 255), (150, 44, 21), (29, 255, 107)]  # red, green and blue
    def create_preview_configuration(self, main): return main
    def configure(self, main): self.width, self.height = main["size"]
    def start(self): pass
    def capture_array(self):
        if not self.colours:
            raise SystemExit
        pixels = self.width * self.height
        return np.uint8(self.colours.pop(0)).repeat([pixels, pixels // 4, pixels // 4]).reshape(-1, self.width)
"""


def camera_model(folder):
    """A classifier of the strongest colour."""
    net = OnnxNet(folder)
    image = net.fed(net.random(1, 3, 32, 32), name="image")
    x = net("Conv", image, np.eye(3, dtype=F)[..., None, None] * np.full((3, 3), F(1 / 9)), strides=[2, 2])
    net.save(net("Flatten", net("GlobalAveragePool", net("Relu", x)))).rename(folder / "net.onnx")
    (folder / "photos").mkdir()
    for number in range(12):
        Image.fromarray(net.random(2, 3, 3, dtype="uint8")).resize((90, 60)).save(folder / f"photos/{number}.jpg")


def assert_the_camera_loop_runs(folder):
    (wheel,) = folder.glob("out/*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    (folder / "picamera2.py").write_text(CAMERA)
    environment = {"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "1"}
    assert call(*need_arm64_python(), "loop.py", cwd=folder, env=environment) == "class 0\nclass 1\nclass 2\n"
