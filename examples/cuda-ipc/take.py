"""Opens a tensor that tensorwire exported, in PyTorch or else CuPy, with no copy. Usage: take.py HANDLE_JSON"""
import ctypes
import json
import sys

TYPES = {"float16": "<f2", "float32": "<f4", "float64": "<f8", "int32": "<i4", "int64": "<i8", "uint8": "|u1"}
LAZY_PEER_ACCESS = 1
driver = ctypes.CDLL("libcuda.so.1")


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def call(name, *args):
    result = getattr(driver, name)(*args)
    if result != 0:
        raise RuntimeError(f"{name} failed with CUDA error {result}")


class Exported:
    """Both libraries take any object that has a __cuda_array_interface__."""

    def __init__(self, exported):
        device, context, self.base = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
        call("cuInit", 0)
        call("cuDeviceGet", ctypes.byref(device), int(exported["device"].split(":")[1]))
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxPushCurrent_v2", context)
        handle = Handle.from_buffer_copy(bytes.fromhex(exported["handle"]))
        call("cuIpcOpenMemHandle_v2", ctypes.byref(self.base), handle, LAZY_PEER_ACCESS)
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": tuple(exported["shape"]),
            "typestr": TYPES[exported["dtype"]],
            "data": (self.base.value + exported["offset"], False),
        }

    def close(self):
        call("cuIpcCloseMemHandle", self.base)


description = json.loads(sys.argv[1])
memory = Exported(description)
try:
    import torch

    array = torch.as_tensor(memory, device=description["device"])
except ImportError:
    import cupy

    array = cupy.asarray(memory)
print(f"shape {list(array.shape)}, sum {float(array.sum())}")
memory.close()
