"""Arrow Flight: a lane is a long-lived do_exchange on a connection of its own, with no copies."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import flight

from peers import product
from peers.lanes import GRPC_OPTIONS, Opener, Share, pieces

SCHEMA = pa.schema([pa.field("values", pa.float32(), nullable=False)])


def _batch(array: Any) -> Any:
    values = pa.Array.from_buffers(pa.float32(), len(array), [None, pa.py_buffer(array)])
    return pa.RecordBatch.from_arrays([values], schema=SCHEMA)


def _array(chunk: Any) -> Any:
    return chunk.data.column(0).to_numpy()


class _Server(flight.FlightServerBase):  # type: ignore[misc]
    def do_exchange(self, _context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        writer.begin(SCHEMA)
        for reply in product.replies(Share.parse(descriptor.command), map(_array, reader)):
            writer.write_batch(_batch(reply))


class _Exchange:
    def __init__(self, address: str, share: Share) -> None:
        self._client = flight.FlightClient(address, generic_options=GRPC_OPTIONS)
        descriptor = flight.FlightDescriptor.for_command(share.text())
        self._writer, self._reader = self._client.do_exchange(descriptor)
        self._writer.begin(SCHEMA)

    def send(self, array: Any) -> None:
        for piece in pieces(array):
            self._writer.write_batch(_batch(piece))

    def receive(self) -> Any:
        return _array(self._reader.read_chunk())


def serve(_variant: str, _folder: str) -> Iterator[str]:
    product.prepare_server()
    server = _Server("grpc://127.0.0.1:0")
    yield f"grpc://127.0.0.1:{server.port}"
    server.wait()


def connect(_variant: str, address: str) -> dict[str, Opener]:
    return {"do_exchange": Opener(lambda share: _Exchange(address, share))}
