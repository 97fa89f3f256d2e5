"""Pushes a model to `tensorwire serve` over gRPC, and pulls it back. Usage: push_pull.py HOST:PORT

It needs: pip install "grpcio[protobuf]" numpy
"""
import os
import sys
from pathlib import Path

import grpc
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
pb, services = grpc.protos_and_services("tensorwire_store.proto")
STEP = 2 << 20  # By default, gRPC receives no message over 4 MiB.


def ranges(index, array):
    return [dict(tensor=index, offset=at, length=min(STEP, array.nbytes - at)) for at in range(0, array.nbytes, STEP)]


def push(store, model, arrays):
    lease, size = os.urandom(16), sum(array.nbytes for array in arrays.values())
    store.BeginPush(pb.BeginPushRequest(lease=lease, model=model, tensor_count=len(arrays), byte_length=size))
    infos = [dict(name=name, dtype=str(array.dtype), shape=array.shape) for name, array in arrays.items()]
    store.Declare(pb.DeclareRequest(lease=lease, manifest=dict(tensors=infos)))
    for index, array in enumerate(arrays.values()):
        data = array.ravel().view(np.uint8)
        for part in ranges(index, array):
            store.Write(pb.RangesRequest(lease=lease, ranges=[part], attachment=data[part["offset"] :][:STEP].tobytes()))
    while not store.Commit(pb.CommitRequest(lease=lease, wait_ms=10_000)).HasField("version"):
        pass  # The store is still saving it.
    store.Release(pb.LeaseRequest(lease=lease))


def pull(store, model):
    lease, arrays = os.urandom(16), {}
    count = store.BeginPull(pb.BeginPullRequest(lease=lease, model=model)).tensor_count
    while len(arrays) < count:
        page = store.ListTensors(pb.ListTensorsRequest(lease=lease, first=len(arrays)))
        arrays |= {info.name: np.empty(info.shape, info.dtype) for info in page.manifest.tensors}
    for index, array in enumerate(arrays.values()):
        data = memoryview(array.ravel().view(np.uint8))
        for part in ranges(index, array):
            data[part["offset"] :][:STEP] = store.Read(pb.RangesRequest(lease=lease, ranges=[part])).attachment
    store.Release(pb.LeaseRequest(lease=lease))
    return arrays


if __name__ == "__main__":
    store = services.TensorStoreStub(grpc.insecure_channel(sys.argv[1]))
    weight = np.arange(2048 * 2048, dtype=np.float32).reshape(2048, 2048)
    sent = {"fc.weight": weight, "fc.bias": np.ones(2048, np.float16), "step": np.array(100)}
    push(store, "demo", sent)
    for name, array in pull(store, "demo").items():
        print(name, array.dtype, array.shape, np.array_equal(array, sent[name]))
