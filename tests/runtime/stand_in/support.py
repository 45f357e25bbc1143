"""Reads what the stand-in driver was given, and makes arrays in its memory."""

import ctypes
import dataclasses
import re
import struct
from types import SimpleNamespace

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia import driver
from gluonlite.nvidia.hopper import TensorDescriptor

LAYOUT = gl.NVMMASharedLayout(128, 16)


def variable(name, kind=ctypes.c_int):
    return kind.in_dll(ctypes.CDLL("libcuda.so.1"), name)


def last_launch(kernel):
    """What the driver was last given, with as many bytes of each parameter as the kernel's PTX declares."""
    read = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_uint64))(("last_launch", ctypes.CDLL("libcuda.so.1")))
    x, y, z, *settings, parameters = read()[:11]
    declared = re.findall(
        r"\.param [^,)]*?\.[bsuf](\d+) [^,)\[]*(?:\[(\d+)\])?", kernel.asm["ptx"].split(".entry")[1].split(")")[0]
    )
    sizes = [int(bits) // 8 * int(count or 1) for bits, count in declared]
    addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters)
    values = [ctypes.string_at(address, size) for address, size in zip(addresses, sizes)]
    names = "threads", "shared", "stream", "dependent", "cooperative", "large_clusters", "device"
    return SimpleNamespace(grid=(x, y, z), values=values, **dict(zip(names, settings, strict=True)))


def address(array):
    return struct.pack("Q", gluon.array_view(array).address)


def zeros(count=256, dtype=np.float32, device=0):
    with driver._on(device):
        return gluon.to_device(np.zeros(count, dtype))


class Foreign:
    """Another framework's array."""

    def __init__(self, array, stream=None):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | {"stream": stream}


@gluon.jit
def anything(a, b=None, c=None, d=None, e: gl.bfloat16 = None):
    pass


def check_shortcuts(kernel, launches):
    """Each launch gives the driver what a new kernel's would, and goes by the shortcut the second time."""
    for grid, arguments, options in launches:
        fresh = gluon.jit(kernel.fn)[grid](*arguments, **options)
        expected = fresh.asm["mlir"], last_launch(fresh)
        for _ in range(2):
            kernel._plans.clear()
            compiled = kernel[grid](*arguments, **options)
            assert (compiled.asm["mlir"], last_launch(compiled)) == expected
        assert not kernel._plans


def check_planned_call(make_rows):
    """A repeated call gives the driver what the function itself would have, for new arrays of 16 rows of 64."""

    def launch(x, y, out=None):
        out = gluon.empty(4, gl.int64, like=x) if out is None else out
        view = gluon.array_view(y)
        lower = dataclasses.replace(view, address=view.address + 1024, shape=(8, 64))
        return anything[(3, 2)](x, (7, TensorDescriptor.from_tensor(lower, [8, 64], LAYOUT)), out, lower), out

    planned, first, x, y = gluon.planned(launch), make_rows(), make_rows(), make_rows()
    planned(first, first)
    planned._fn = None
    kernel, out = planned(x, y)
    repeated = last_launch(kernel)
    assert type(out) is type(x)
    assert launch(x, y, out)[0] is kernel
    assert last_launch(kernel) == repeated
