import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.ruler.chart import draw_chart
from tests.support.samples import digits_model
from tests.support.ssh_server import SshServer

MODELS = Path(__file__).parents[1] / "benchmarks/models.py"


def test_a_folder_is_timed_on_a_board_and_a_bad_model_is_named(tmp_path, request):
    server = SshServer("dropbear", tmp_path / "server")
    request.addfinalizer(server.stop)
    digits_model(tmp_path)
    (tmp_path / "broken.tflite").write_bytes(b"no model")
    command = [sys.executable, MODELS, tmp_path, "--board", server.board_file(tmp_path / "board.toml")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "emulated, so these times are not a speed" in done.stdout and "\n| digits | " in done.stdout
    assert done.returncode == 1 and done.stderr.startswith("broken.tflite: ")


def test_the_chart_keeps_a_name_as_text():
    chart = ElementTree.fromstring(draw_chart({"<a & b>": {"cortex-a76": 2.5, "cortex-a53": 1.25}}))
    assert {"<a & b>", "2.50", "1.25", "cortex-a53"} <= {element.text for element in chart}
