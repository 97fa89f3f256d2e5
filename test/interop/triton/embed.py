"""Usage: embed.py ADDRESS MODEL.onnx. Holds a server's all-MiniLM-L6-v2, named "model", to onnxruntime's own answers.

It prints one line per check, and fails at the first wrong answer.
"""
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import tritonclient.grpc
import tritonclient.http

OUTPUT = "last_hidden_state"
address, path = sys.argv[1:]
session = onnxruntime.InferenceSession(path)
random = np.random.default_rng(18)


def sentences(count, length):
    ids = random.integers(1000, 30000, (count, length))
    ids[:, 0], ids[:, -1] = 101, 102
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def check(mode, feed):
    api = tritonclient.grpc if mode == "grpc" else tritonclient.http
    encoding = {"binary_data": False} if mode == "json" else {}
    inputs = [api.InferInput(name, list(a.shape), "INT64").set_data_from_numpy(a, **encoding) for name, a in feed.items()]
    with api.InferenceServerClient(address) as client:
        result = client.infer("model", inputs, outputs=[api.InferRequestedOutput(OUTPUT, **encoding)])
    # The two runtimes are separate builds, and a batch may sum in another order.
    np.testing.assert_allclose(result.as_numpy(OUTPUT), session.run([OUTPUT], feed)[0], rtol=0, atol=2e-5)


with tritonclient.http.InferenceServerClient(address) as client:
    metadata = client.get_model_metadata("model")
for side, theirs in ("inputs", session.get_inputs()), ("outputs", session.get_outputs()):
    expected = [(t.name, [n if isinstance(n, int) else -1 for n in t.shape]) for t in theirs]
    assert [(t["name"], t["shape"]) for t in metadata[side]] == expected, metadata
print("ok metadata")

for mode in "json", "binary", "grpc":
    for count, length in (1, 4), (3, 9), (40, 3):
        check(mode, sentences(count, length))
    print("ok", mode)

# Requests of two lengths, of which only equal ones can share a batch.
feeds = [sentences(1 + index % 3, 8 + index % 2) for index in range(48)]
with ThreadPoolExecutor(16) as pool:
    list(pool.map(check, ["grpc"] * len(feeds), feeds))
print("ok at once")
