import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need_module, need_tool

DRIVER = """
void *(*resolve)(const char *name);
int cuGetProcAddress_v2(const char *name, void **function) {
    *function = resolve(name);
    return 0;
}
"""


def test_run_uses_a_local_gpu_that_is_new_enough_and_gives_everything_back(tmp_path):
    need_module("cuda.bindings")
    driver = tmp_path / "libcuda.so.1"
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", driver, "-xc", "-"]
    subprocess.run([need_tool("gcc"), *flags], input=DRIVER.encode(), check=True)
    script, env = Path(__file__).with_name("emulated_driver.py"), os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, script, driver], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["result"] == list(range(0, 900, 3))
    assert report["launches"] == report["launches after a newer target"] == 1
    assert "cuLaunchKernel with CUDA_ERROR_ILLEGAL_ADDRESS" in report["error"]
    for taken, returned in (
        ("cuMemAlloc", "cuMemFree"),
        ("cuModuleLoadData", "cuModuleUnload"),
        ("cuCtxPushCurrent", "cuCtxPopCurrent"),
        ("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease"),
    ):
        assert report["calls"].count(taken) == report["calls"].count(returned) > 0
