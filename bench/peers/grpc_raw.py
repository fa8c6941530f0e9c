"""grpcio with raw bytes and no protobuf. Each lane has a connection of its own."""

import itertools
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

from peers import product
from peers.lanes import GRPC_OPTIONS, Opener, Share, pieces


def _array(message: bytes) -> Any:
    return np.frombuffer(message, np.float32)


def _serve_stream(messages: Iterator[bytes], context: Any) -> Iterator[bytes]:
    share = Share.parse(dict(context.invocation_metadata())["share"])
    for reply in product.replies(share, map(_array, messages)):
        yield reply.tobytes()


def _serve_call(message: bytes, _context: Any) -> Any:
    (reply,) = product.replies(Share(), [_array(message)])
    return reply.tobytes()


class _Stream:
    def __init__(self, address: str, share: Share) -> None:
        self._channel = grpc.insecure_channel(address, GRPC_OPTIONS)
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        messages = (self._outbox.get().tobytes() for _ in itertools.count())
        call = self._channel.stream_stream("/Peer/Stream")
        self._replies = call(messages, metadata=[("share", share.text())])

    def send(self, array: Any) -> None:
        for piece in pieces(array):
            self._outbox.put(piece)

    def receive(self) -> Any:
        return _array(next(self._replies))


class _BlockingCalls:
    """gRPC's guide prefers these to streams in Python. They allow only one job in flight."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, GRPC_OPTIONS)
        self._call = self._channel.unary_unary("/Peer/Call")

    def send(self, array: Any) -> None:
        self._reply = self._call(array.tobytes())

    def receive(self) -> Any:
        return _array(self._reply)


def serve(_variant: str, _folder: str) -> Iterator[str]:
    product.prepare_server()
    methods = {
        "Stream": grpc.stream_stream_rpc_method_handler(_serve_stream),
        "Call": grpc.unary_unary_rpc_method_handler(_serve_call),
    }
    server = grpc.server(
        ThreadPoolExecutor(128),  # Every open stream holds a thread.
        [grpc.method_handlers_generic_handler("Peer", methods)],
        options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.wait_for_termination()


def connect(_variant: str, address: str) -> dict[str, Opener]:
    return {
        "stream": Opener(lambda share: _Stream(address, share)),
        "unary": Opener(lambda _: _BlockingCalls(address), large=False, rate=False),
    }
