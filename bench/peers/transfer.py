"""Usage: transfer.py mooncake|nixl|flight, and then the command line of drive.js. Moves one array over TCP.

Mooncake and NIXL write to and read from an array that the server has registered, in batches of the calls in flight.
Flight uses one stream for all of them, and waits for no answers.
"""
import base64
import itertools
import mmap
import os
import signal
import sys

import numpy as np
from drive import drive


class Mooncake:
    def __init__(self, host, *arrays):
        from mooncake.engine import TransferEngine

        os.environ["MC_TCP_BIND_ADDRESS"] = host
        self.host, self.engine = host, TransferEngine()
        assert self.engine.initialize(host, "P2PHANDSHAKE", "tcp", "") == 0
        for array in arrays:
            self.engine.register_memory(array.ctypes.data, array.nbytes)

    def address(self, array):
        return f"{self.host}:{self.engine.get_rpc_port()},{array.ctypes.data}"

    def mover(self, pushing, address, array, in_flight):
        server, start = address.split(",")
        lists = [[each] * in_flight for each in (array.ctypes.data, int(start), array.nbytes)]
        transfer = self.engine.batch_transfer_sync_write if pushing else self.engine.batch_transfer_sync_read

        def move():
            assert transfer(server, *lists) == 0

        return move


class Nixl:
    def __init__(self, host, *arrays):
        from nixl_cu12 import nixl_agent, nixl_agent_config

        self.agent, self.server = nixl_agent(str(os.getpid()), nixl_agent_config(backends=["UCX"])), None
        for array in arrays:
            self.agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM")

    def address(self, array):
        return f"{base64.b64encode(self.agent.get_agent_metadata()).decode()},{array.ctypes.data}"

    def mover(self, pushing, address, array, in_flight):
        agent, (metadata, far) = self.agent, address.split(",")
        self.server = self.server or agent.add_remote_agent(base64.b64decode(metadata))
        ends = [agent.get_xfer_descs([(at, array.nbytes, 0)] * in_flight, "DRAM") for at in (array.ctypes.data, int(far))]
        handle = agent.initialize_xfer("WRITE" if pushing else "READ", *ends, self.server)

        def move():
            state = agent.transfer(handle)
            while state == "PROC":
                state = agent.check_xfer_state(handle)
            assert state == "DONE"

        return move


class Flight:
    def __init__(self, host, *arrays):
        self.host, self.writer, self.batch = host, None, None

    def address(self, array):
        from pyarrow import flight

        outer = self

        class Server(flight.FlightServerBase):
            def do_put(self, context, descriptor, reader, writer):
                for chunk in reader:
                    outer.batch = chunk.data

            def do_get(self, context, ticket):
                return flight.GeneratorStream(outer.batch.schema, itertools.repeat(outer.batch))

        self.server = Server(f"grpc://{self.host}:0")
        return f"grpc://{self.host}:{self.server.port}"

    def mover(self, pushing, address, array, in_flight):
        import pyarrow
        from pyarrow import flight

        client = self.client = flight.connect(address)
        if pushing:
            batch = pyarrow.record_batch([pyarrow.array(array)], ["x"])
            self.writer, _ = client.do_put(flight.FlightDescriptor.for_path("w"), batch.schema)
            return lambda: [self.writer.write_batch(batch) for _ in range(in_flight)]
        self.writer.close()
        reader = client.do_get(flight.Ticket(b"w"))

        def move():
            global fetched
            for _ in range(in_flight):
                fetched = reader.read_chunk().data.column(0).to_numpy()

        return move


def new_array():
    """Random bytes. They start on a page, for the reason that socket_loop.cc gives."""
    pages = mmap.mmap(-1, int(size), flags=mmap.MAP_PRIVATE)
    # As NumPy asks for its own large arrays.
    pages.madvise(mmap.MADV_HUGEPAGE)
    pages.write(os.urandom(int(size)))
    return np.frombuffer(pages, np.uint8)


name, role, address, size, *rest = sys.argv[1:]
Peer = {"mooncake": Mooncake, "nixl": Nixl, "flight": Flight}[name]
fetched = new_array()
if role == "serve":
    peer = Peer(address, fetched)
    print("listening on", peer.address(fetched), flush=True)
    signal.pause()

sent, in_flight = new_array(), int(rest[0])
peer = Peer(os.environ["OWN_HOST"], sent, fetched)
if role == "fetch":
    peer.mover(True, address, sent, 1)()
drive(peer.mover(role == "push", address, sent if role == "push" else fetched, in_flight), in_flight)
if role == "push":
    peer.mover(False, address, fetched, 1)()
assert np.array_equal(fetched, sent), "other bytes came back"
# The libraries' threads would wait for their server.
os._exit(0)
