"""Usage: hub_files.py dtypes FILE | values FILE | shards FOLDER

Writes a model with the safetensors library and huggingface_hub, or reads ours with them. Prints JSON.
"""
import json
import os
import sys

import huggingface_hub
import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

# Bytes an item, under the names that TensorSpec takes. It has none for the 6-bit floats.
WRITABLE = {
    **{name: np.dtype(name).itemsize for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()},
    **{"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "complex64": 8, "float4_e2m1fn_x2": 1},
    **{f"float8_{name}": 1 for name in "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()},
}
NARROW = {
    "F4": (4, ml_dtypes.float4_e2m1fn),
    "F6_E2M3": (6, ml_dtypes.float6_e2m3fn),
    "F6_E3M2": (6, ml_dtypes.float6_e3m2fn),
    "F8_E8M0": (8, ml_dtypes.float8_e8m0fnu),
    "F8_E4M3FNUZ": (8, ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": (8, ml_dtypes.float8_e5m2fnuz),
}
random = np.random.default_rng(1)


def dtypes(path):
    memory = {dtype: random.integers(0, 256, 6 * size, np.uint8) for dtype, size in WRITABLE.items()}
    specs = {
        dtype: safetensors.TensorSpec(dtype=dtype, shape=[2, 3], data_ptr=data.ctypes.data, data_len=data.size)
        for dtype, data in memory.items()
    }
    metadata = {"format": "pt", "10": "", "2": 'a "层"\\\n\x01\x7f\u2028', **{f"key{n}": str(n) for n in range(9)}}
    safetensors.serialize_file(specs, path, metadata)
    return len(specs)


def values(path):
    with open(path, "rb") as file:
        tensors = safetensors.deserialize(file.read())
    found = {}
    for name, raw in tensors:
        width, dtype = NARROW[raw["dtype"]]
        bits = np.unpackbits(np.frombuffer(raw["data"], np.uint8), bitorder="little").reshape(*raw["shape"], width)
        codes = np.packbits(bits, axis=-1, bitorder="little").ravel()
        found[name] = {"code": raw["dtype"], "values": [repr(float(value)) for value in codes.view(dtype)]}
    return found


def shards(folder):
    limit = 100
    arrays = {f"layer.{n}": random.random(size, np.float32) for n, size in enumerate([10, 40, 15, 1, 25, 0, 26, 7])}
    split = huggingface_hub.split_state_dict_into_shards_factory(
        arrays, get_storage_size=lambda array: array.nbytes, filename_pattern="model{suffix}.safetensors", max_shard_size=limit
    )
    for file, names in split.filename_to_tensors.items():
        safetensors.numpy.save_file({name: arrays[name] for name in names}, os.path.join(folder, file), {"format": "pt"})
    with open(os.path.join(folder, "model.safetensors.index.json"), "w") as file:
        json.dump({"metadata": split.metadata, "weight_map": split.tensor_to_filename}, file, indent=2)
    return {"order": list(arrays), "maxShardBytes": limit}


print(json.dumps({"dtypes": dtypes, "values": values, "shards": shards}[sys.argv[1]](sys.argv[2])))
