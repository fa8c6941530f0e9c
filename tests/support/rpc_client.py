"""A client on a stock gRPC channel, with the default message limits."""

import queue
from contextlib import suppress

import grpc
from programs import leased, matmul_options, named, operand, program, reduce_op
from protocol import message_class, methods, path_of
from tensors import MIB, from_bytes, from_data, type_of

DEADLINE_SECONDS = 120


def header(ref, described, partial=False, **placement):
    """The first message of an upload. `placement` is `device` or `shard`."""
    return {"header": {"tensor": ref["leased"], "type": described, "partial": partial, **placement}}


def chunks(raw, start=0, stop=None, chunk_bytes=MIB):
    """The messages that carry raw[start:stop]."""
    stop = len(raw) if stop is None else stop
    return [
        {"offset": offset, "data": raw[offset : min(offset + chunk_bytes, stop)]}
        for offset in range(start, stop, chunk_bytes)
    ]


def _memory(status):
    return (
        sum(device.memory_used_bytes - device.replica_bytes for device in status.devices),
        sum(device.pinned_used_bytes for device in status.devices),
    )


class _WithMetadata:
    """A stub that sends the same metadata with every call."""

    def __init__(self, stub, metadata):
        self._stub, self._metadata = stub, metadata

    def __call__(self, request, timeout):
        return self._stub(request, timeout=timeout, metadata=self._metadata)

    def future(self, request, timeout):
        return self._stub.future(request, timeout=timeout, metadata=self._metadata)


class OpenUpload:
    """An upload stream that stays open until it is finished or cancelled."""

    def __init__(self, client):
        self._messages = queue.SimpleQueue()
        self.call = client.start_upload(iter(self._messages.get, None))
        self.call.add_done_callback(lambda _: self._messages.put(None))

    def send(self, *messages):
        for message in messages:
            self._messages.put(message)

    def finish(self):
        self._messages.put(None)
        return self.call.result()


class RpcClient:
    """One connection. Safe to share between threads.

    `token` goes with every call. `tls_ca` turns TLS on; it, `tls_cert` and `tls_key` are paths.
    A test that relies on a stream going unread needs `fixed_window`. Without it, gRPC widens the
    windows to suit the rates that it has seen, and takes in many megabytes unasked.
    """

    def __init__(
        self, address, token=None, tls_ca=None, tls_cert=None, tls_key=None, fixed_window=False
    ):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if fixed_window:
            options.append(("grpc.http2.bdp_probe", 0))
        if tls_ca:
            pems = [path and path.read_bytes() for path in (tls_ca, tls_key, tls_cert)]
            credentials = grpc.ssl_channel_credentials(*pems)
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.metadata = () if token is None else (("authorization", f"Bearer {token}"),)
        self._leases = []
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def _stub(self, method):
        descriptor = methods()[method]
        sends = "stream" if method in ("Upload", "Pipeline") else "unary"
        receives = "stream" if method in ("Download", "Pipeline", "WatchStatus") else "unary"
        stub = getattr(self.channel, f"{sends}_{receives}")(
            path_of(method),
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=message_class(descriptor.output_type.name).FromString,
        )
        return _WithMetadata(stub, self.metadata)

    def call(self, method, **fields):
        request = message_class(f"{method}Request")(**fields)
        return self._stub(method)(request, timeout=DEADLINE_SECONDS)

    def call_with_bytes(self, method, request):
        stub = self.channel.unary_unary(path_of(method))
        return stub(request, timeout=DEADLINE_SECONDS, metadata=self.metadata)

    def start(self, method, **fields):
        """Returns a future."""
        request = message_class(f"{method}Request")(**fields)
        return self._remember(self._stub(method).future(request, timeout=DEADLINE_SECONDS))

    def _remember(self, call):
        self._started.append(call)
        return call

    def add(self, a, b, destination=None):
        reply = self.call("Add", a=operand(a), b=operand(b), destination=destination)
        return reply.result if destination else from_data(reply.result.data)

    def matmul_reply(self, a, b, destination=None, **options):
        fields = {"destination": destination, "options": matmul_options(**options)}
        return self.call("MatMul", a=operand(a), b=operand(b), **fields)

    def matmul(self, a, b, **options):
        return from_data(self.matmul_reply(a, b, **options).result.data)

    def reduce(self, op, a, **options):
        reply = self.call("Reduce", a=operand(a), op=reduce_op(op), options=options)
        return from_data(reply.result.data)

    def job(self, inputs, nodes=(), outputs=None, device=None):
        return self.call("Execute", program=program(inputs, nodes, outputs, device))

    def execute(self, inputs, nodes=(), outputs=None, device=None):
        return self.job(inputs, nodes, outputs, device).results

    def evaluate(self, inputs, nodes=(), outputs=None, device=None):
        return [from_data(result.data) for result in self.execute(inputs, nodes, outputs, device)]

    def put(self, name, value, **condition):
        """Names an inline array or a tensor on the server, and returns the generation."""
        return self.execute([value], outputs=[(0, named(name, **condition))])[0].generation

    def open_lease(self, **fields):
        lease = self.call("OpenLease", **fields).lease
        self._leases.append(lease)
        return lease

    def start_upload(self, messages):
        requests = (message_class("UploadRequest")(**fields) for fields in messages)
        return self._remember(self._stub("Upload").future(requests, timeout=DEADLINE_SECONDS))

    def start_pipeline(self, requests):
        return self._remember(self._stub("Pipeline")(requests, timeout=DEADLINE_SECONDS))

    def send(self, *messages):
        """One whole upload stream."""
        return self.start_upload(messages).result()

    def upload(self, ref, array, **placement):
        reply = self.send(header(ref, type_of(array), **placement), *chunks(array.tobytes()))
        assert (reply.complete, reply.received_bytes) == (True, array.nbytes)
        return ref

    def resident(self, array, **placement):
        """Uploads `array` under a lease of its own."""
        return self.upload(leased(self.open_lease(), 1), array, **placement)

    def sharded(self, array):
        return self.resident(array, shard=True)

    def received_bytes(self, ref):
        """How much of an upload has arrived, or None if it is not open yet."""
        try:
            return self.call("GetUpload", tensor=ref["leased"]).received_bytes
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return None

    def start_download(self, ref, **fields):
        return self._remember(self.call("Download", tensor=ref, **fields))

    def download(self, ref):
        messages = list(self.start_download(ref))
        return from_bytes(messages[0].info.type, b"".join(message.data for message in messages))

    def info(self, ref):
        return self.call("GetTensor", tensor=ref).info

    def delete(self, ref):
        self.call("DeleteTensor", tensor=ref)

    def names(self):
        found, token = [], ""
        while True:
            page = self.call("ListTensors", page_token=token)
            found += [info.name for info in page.tensors]
            if not (token := page.next_page_token):
                return found

    def status(self):
        return self.call("GetStatus").status

    def memory(self):
        """The bytes in use on all devices: (device memory less replicas, pinned host memory)."""
        return _memory(self.status())

    def finished_jobs(self):
        return sum(device.finished_jobs for device in self.status().devices)

    def replica_bytes(self):
        return [device.replica_bytes for device in self.status().devices]

    def moved_bytes(self):
        return {(link.source, link.destination): link.moved_bytes for link in self.status().links}

    def holdings(self):
        """Everything that the server holds for its clients.

        Replicas come and go as the server likes, so they count only once no tensor is left.
        """
        status = self.status()
        counts = ("jobs", "leases", "leased_tensors", "named_tensors", "uploads")
        has_tensors = status.leased_tensors or status.named_tensors
        return {name: getattr(status, name) for name in counts} | {
            "memory": _memory(status),
            "stray_replicas": 0 if has_tensors else sum(d.replica_bytes for d in status.devices),
        }

    def release_everything(self):
        """Cancels this client's calls, closes its leases and deletes every name."""
        for call in self._started:
            call.cancel()
        for lease in self._leases:
            with suppress(grpc.RpcError):  # It may have been closed, or have lapsed.
                self.call("CloseLease", lease=lease)
        for name in self.names():
            self.delete(named(name))
