"""gRPC's test service and its client, on grpcio's stock stubs. grpcio.js sends a command a line, and reads the answer."""
import base64
import json
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

sys.path.append(str(Path(__file__).resolve().parents[3] / "proto"))
messages, services = grpc.protos_and_services("testing.proto")

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
# A channel stays open, so that closing it cannot stand in for a cancellation; and a server stops once it is dropped.
kept = []


def zeros(size):
    return messages.Payload(body=bytes(size))


def echo_metadata(context):
    metadata = context.invocation_metadata()
    context.send_initial_metadata([pair for pair in metadata if pair.key == "x-grpc-test-echo-initial"])
    context.set_trailing_metadata([pair for pair in metadata if pair.key == "x-grpc-test-echo-trailing-bin"])


def fail_as_told(request, context):
    if request.HasField("response_status"):
        status = request.response_status
        context.abort(next(code for code in grpc.StatusCode if code.value[0] == status.code), status.message)


def replies_to(request, context):
    fail_as_told(request, context)
    for wanted in request.response_parameters:
        if not wanted.compressed.value:
            context.disable_next_message_compression()
        yield messages.StreamingOutputCallResponse(payload=zeros(wanted.size))


class Servicer(services.TestServiceServicer, services.ExtrasServicer):
    def __init__(self):
        self.busy = set()
        self.health = health.HealthServicer()

    def EmptyCall(self, request, context):
        return messages.Empty()

    def UnaryCall(self, request, context):
        fail_as_told(request, context)
        if request.response_compressed.value:
            context.set_compression(grpc.Compression.Gzip)
        echo_metadata(context)
        return messages.SimpleResponse(payload=zeros(request.response_size))

    def StreamingOutputCall(self, request, context):
        context.set_compression(grpc.Compression.Gzip)
        return replies_to(request, context)

    def StreamingInputCall(self, requests, context):
        size = sum(len(request.payload.body) for request in requests)
        return messages.StreamingInputCallResponse(aggregated_payload_size=size)

    def FullDuplexCall(self, requests, context):
        self.busy.add(context)
        if not context.add_callback(lambda: self.busy.remove(context)):
            self.busy.remove(context)
        echo_metadata(context)
        for request in requests:
            yield from replies_to(request, context)

    def Double(self, request, context):
        values = np.frombuffer(request.attachment, "<f4")
        assert len(values) == sum(np.prod(tensor.shape) for tensor in request.tensors)
        return messages.Tensors(tensors=request.tensors, attachment=(2 * values).tobytes())

    def DoubleEach(self, requests, context):
        return (self.Double(request, context) for request in requests)

    def IsBusy(self, request, context):
        return messages.BoolValue(value=bool(self.busy))

    def SetServing(self, request, context):
        status = health_pb2.HealthCheckResponse
        self.health.set("", status.SERVING if request.value else status.NOT_SERVING)
        return messages.Empty()


def serve(keys):
    server, servicer = grpc.server(ThreadPoolExecutor(4), options=OPTIONS), Servicer()
    services.add_TestServiceServicer_to_server(servicer, server)
    services.add_ExtrasServicer_to_server(servicer, server)
    health_pb2_grpc.add_HealthServicer_to_server(servicer.health, server)
    if keys:
        pair = [Path(keys[name]).read_bytes() for name in ("key", "cert")]
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    kept.append(server)
    return f"127.0.0.1:{port}"


def channel_for(order):
    options = [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
    # It is set on the channel, because the `future` of a client-streaming method ignores its own.
    compression = grpc.Compression.Gzip if any(order.get("gzip", [])) else None
    if "ca" not in order:
        return grpc.insecure_channel(order["address"], options, compression)
    credentials = grpc.ssl_channel_credentials(Path(order["ca"]).read_bytes())
    return grpc.secure_channel(order["address"], credentials, options, compression)


def as_text(metadata):
    return {key: base64.b64encode(value).decode() if key.endswith("-bin") else value for key, value in metadata or ()}


def obey(order):
    method = descriptor_pool.Default().FindServiceByName(order["service"]).methods_by_name[order["method"]]
    name = method.containing_service.name
    kept.append(channel_for(order))
    stub = getattr(health_pb2_grpc if name == "Health" else services, f"{name}Stub")(kept[-1])
    Request = message_factory.GetMessageClass(method.input_type)
    requests = [json_format.ParseDict(request, Request()) for request in order["requests"]]
    outbox, replies = queue.SimpleQueue(), []
    given = order.get("metadata", {}).items()
    function = getattr(stub, method.name)
    call = (function if method.server_streaming else function.future)(
        iter(outbox.get, None) if method.client_streaming else requests.pop(),
        timeout=order["timeoutMs"] / 1000,
        metadata=[(key, base64.b64decode(value) if key.endswith("-bin") else value) for key, value in given],
    )

    def advance():
        for _ in requests[: 1 if order.get("lockstep") else None]:
            outbox.put(requests.pop(0))
        if len(replies) == order.get("cancelAfter"):
            call.cancel()
        elif not requests and not order.get("holdOpen"):
            outbox.put(None)

    advance()
    try:
        for reply in call if method.server_streaming else [call.result()]:
            replies.append(json_format.MessageToDict(reply, always_print_fields_with_no_presence=True))
            advance()
    except (grpc.RpcError, grpc.FutureCancelledError):
        pass  # The call's code says the same.
    outbox.put(None)
    return {
        "code": call.code().value[0],
        "details": call.details(),
        "replies": replies,
        "headers": as_text(call.initial_metadata()),
        "trailers": as_text(call.trailing_metadata()),
    }


for line in sys.stdin:
    command, details = json.loads(line)
    print(json.dumps({"serve": serve, "obey": obey}[command](details)), flush=True)
