"""Usage: triton_client.py grpc|http push ADDRESS BYTES 1 SECONDS. Takes the steps of drive.js with Triton's own client.

As its examples do, it keeps one client and one set of input and output objects, and sends binary data.
"""
import importlib
import os
import sys
import time

import numpy as np

protocol, _, address, size, in_flight, seconds = sys.argv[1:]
assert in_flight == "1", "it makes one call at a time"
api = importlib.import_module(f"tritonclient.{protocol}")
client = api.InferenceServerClient(address)
shape = [1, int(size) // 4]
inputs, outputs = [api.InferInput("in_FP32", shape, "FP32")], [api.InferRequestedOutput("out_FP32")]


def repeat():
    values = np.frombuffer(os.urandom(int(size)), np.float32).reshape(shape)
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + float(seconds):
        inputs[0].set_data_from_numpy(values)
        answer = client.infer("echo", inputs, outputs=outputs).as_numpy("out_FP32")
        marks.append(time.perf_counter())
    return values, answer, np.diff(marks)


repeat()
print("started", flush=True)
values, answer, latencies = repeat()
print(1 / latencies.mean(), 1e6 * np.sort(latencies)[int(0.99 * len(latencies))], flush=True)
sys.stdin.read()
assert answer.tobytes() == values.tobytes(), "other bytes came back"
client.close()
