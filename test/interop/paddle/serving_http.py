"""One predict() by Paddle Serving's HttpClient in each of its modes. Usage: serving_http.py PORT CONFIG

Prints, by mode, the outputs and the codings of the request and of the reply.
"""
import json
import sys

import numpy as np
from paddle_serving_client.httpclient import HttpClient

MODES = {
    "protobuf": {},
    "protobuf, gzip": {"set_request_compress": True, "set_response_compress": True},
    "JSON": {"set_http_proto": False},
    "JSON, gzip": {"set_http_proto": False, "set_request_compress": True, "set_response_compress": True},
    "gRPC": {"set_use_grpc_client": True},
}
FIELDS = ["float_data", "int64_data", "int_data", "data", "shape", "lod"]


def text_of(tensor, field):
    """As text, since JavaScript would round the integers."""
    return " ".join(f"{value:g}" if field == "float_data" else str(value) for value in tensor[field])


results = {}
for mode, settings in MODES.items():
    client = HttpClient()
    client.load_client_config(sys.argv[2])
    for setter, value in settings.items():
        getattr(client, setter)(value)
    client.connect([f"127.0.0.1:{int(sys.argv[1])}"])
    codings = []
    client.requests_session.trust_env = False
    client.requests_session.hooks["response"].append(
        lambda reply, **_: codings.extend(side.headers.get("Content-Encoding") for side in (reply.request, reply))
    )
    feed = {
        # The client compresses only a request of over 512 bytes.
        "image": np.arange(144, dtype="float32").reshape(1, 3, 8, 6) / 4,
        "words": np.array([[-1], [2**53 + 1], [5]], "int64"),
        "words.lod": [0, 1, 3],
        "count": np.array([[-2], [7]], "int32"),
        "text": "你好",
    }
    reply = client.predict(feed=feed, fetch=["image", "words", "count", "text"], batch=True)
    if reply is None:
        sys.exit(f"the call failed with {mode}")
    if isinstance(reply, dict):
        tensors = reply["outputs"][0]["tensor"]
    else:
        tensors = [
            {"alias_name": tensor.alias_name, **{field: list(getattr(tensor, field)) for field in FIELDS}}
            for tensor in reply.outputs[0].tensor
        ]
    outputs = {
        tensor["alias_name"]: [text_of(tensor, field) for field in FIELDS if tensor.get(field)]
        for tensor in tensors
    }
    results[mode] = {"outputs": outputs, "codings": codings}
print(json.dumps(results))
