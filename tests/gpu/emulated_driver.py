"""A script: runs a library through `cuda-bindings`, on a driver that is the emulated GPU. Prints what happened."""

import ctypes as c
import json
import sys

import numpy as np

import edgec
from edgec import te
from edgec.devices.gpu.machine import EmulatedGpu
from edgec.devices.gpu.parsing import parse
from edgec.errors import DeviceError
from edgec.ir.gpu import Launch

gpu, handles, calls, failing = EmulatedGpu(), [None], [], set()


def put(pointer, value, kind=c.c_uint64):
    kind.from_address(pointer).value = value


def handle(pointer, thing):
    handles.append(thing)
    put(pointer, len(handles) - 1)


def launch(function, *rest):
    (ptx, symbol), shape = handles[function], tuple(number & 0xFFFFFFFF for number in rest[:6])
    places = (c.c_uint64 * len(parse(ptx)[symbol].parameters)).from_address(rest[8])
    gpu.launch(ptx, Launch(symbol, shape[:3], shape[3:]), [c.c_uint64.from_address(at).value for at in places])


ACTIONS = {
    "cuDeviceGet": lambda device, *_: put(device, 0, c.c_int),
    "cuDeviceGetAttribute": lambda value, which, *_: put(value, {75: 8, 76: 7}[which & 0xFFFF], c.c_int),
    "cuDevicePrimaryCtxRetain": lambda context, *_: handle(context, "context"),
    "cuMemAlloc": lambda address, size, *_: put(address, gpu.allocate("memory", size)),
    "cuMemcpyHtoD": lambda to, source, size, *_: gpu.write(to, c.string_at(source, size)),
    "cuMemcpyDtoH": lambda to, source, size, *_: c.memmove(to, gpu.read(source, size), size),
    "cuModuleLoadData": lambda module, image, *_: handle(module, c.string_at(image).decode()),
    "cuModuleGetFunction": lambda to, module, name, *_: handle(to, (handles[module], c.string_at(name).decode())),
    "cuLaunchKernel": launch,
}
kept = []


@c.CFUNCTYPE(c.c_void_p, c.c_char_p)
def resolve(name):
    name = name.decode()

    @c.CFUNCTYPE(c.c_int, *[c.c_uint64] * 11)
    def function(*arguments):
        calls.append(name)
        ACTIONS.get(name, lambda *_: None)(*arguments)
        return 700 * (name in failing)

    kept.append(function)
    return c.cast(function, c.c_void_p).value


put(c.addressof(c.c_void_p.in_dll(c.CDLL(sys.argv[1]), "resolve")), c.cast(resolve, c.c_void_p).value)
X, W = te.placeholder((300,), "int32", name="X"), te.constant(np.arange(300, dtype=np.int32), "W")
program, x = te.create_prim_func([X, te.compute((300,), lambda i: X[i] * W[i])]), np.full(300, 3, np.int32)
library, report = edgec.build(program, "sm_87"), {}
report["result"], report["launches"] = library.run(x)[0].tolist(), calls.count("cuLaunchKernel")
edgec.build(program, "sm_90").run(x)
report["launches after a newer target"] = calls.count("cuLaunchKernel")
failing.add("cuLaunchKernel")
try:
    library.run(x)
except DeviceError as error:
    report["error"] = str(error)
print(json.dumps({**report, "calls": calls}))
