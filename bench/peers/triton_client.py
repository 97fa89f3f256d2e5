"""Usage: triton_client.py grpc|http echo ADDRESS BYTES 1. Triton's own client, calling the `echo` model.

As its examples do, it keeps one client and one set of input and output objects, and sends binary data.
"""
import importlib
import os
import sys

import numpy as np
from drive import drive

protocol, _, address, size, in_flight = sys.argv[1:]
assert in_flight == "1", "it makes one call at a time"
api = importlib.import_module(f"tritonclient.{protocol}")
client = api.InferenceServerClient(address)
shape = [1, int(size) // 4]
inputs, outputs = [api.InferInput("in_FP32", shape, "FP32")], [api.InferRequestedOutput("out_FP32")]
values = np.frombuffer(os.urandom(int(size)), np.float32).reshape(shape)


def echo():
    global answer
    inputs[0].set_data_from_numpy(values)
    answer = client.infer("echo", inputs, outputs=outputs).as_numpy("out_FP32")


drive(echo)
assert answer.tobytes() == values.tobytes(), "other bytes came back"
client.close()
