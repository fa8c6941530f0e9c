"""A client of the server's local socket, and the memory that it shares."""

import ctypes
import fcntl
import itertools
import mmap
import os
import socket
from contextlib import contextmanager

import numpy as np
from protocol import message_class
from waiting import PATIENCE_SECONDS

LARGEST_PACKET_BYTES = 4096

# Linux's own values, since conda's Python has neither these nor os.memfd_create.
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS = 1033
F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE = 2, 4, 8


class Memory:
    """A memfd, and its contents as the array `bytes`."""

    def __init__(self, size_bytes, seals=F_SEAL_SHRINK):
        self.descriptor = ctypes.CDLL(None).memfd_create(b"test", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        os.ftruncate(self.descriptor, size_bytes)
        fcntl.fcntl(self.descriptor, F_ADD_SEALS, seals)
        access = mmap.ACCESS_WRITE if seals == F_SEAL_SHRINK else mmap.ACCESS_COPY
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, 0, access=access), np.uint8)

    def __del__(self):
        os.close(self.descriptor)


def address_of(opened):
    """Where the socket is, from an OpenLeaseResponse."""
    name = f"telemat-{opened.instance}"
    return os.path.join(opened.local.directory, name) if opened.local.directory else "\0" + name


def shared(region, offset, size_bytes):
    return {"region": region, "offset": offset, "size_bytes": size_bytes}


def upload(ref, described, source, offset=0, **placement):
    header = {"tensor": ref["leased"], "type": described, **placement}
    return {"upload": {"header": header, "offset": offset, "source": source}}


def download(ref, target, offset=0):
    return {"download": {"tensor": ref, "offset": offset, "target": target}}


def assert_error(reply, reason, *mentions):
    assert reply is not None, f"the connection ended; expected {reason}"
    error = reply.error
    assert error.reason == reason, reply
    assert error.code and error.message and error.instance, error
    assert all(mention in error.message for mention in mentions), error.message


class LocalClient:
    """One connection to the server that sent the OpenLeaseResponse `opened`."""

    def __init__(self, opened, hello=True):
        self.lease = opened.lease
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(address_of(opened))
        self._tags = itertools.count(1)
        self._early = {}
        if hello:
            assert self.do(hello={"ticket": opened.local.ticket}).proof == opened.local.proof

    @classmethod
    @contextmanager
    def of(cls, client):
        """A connection with a lease of its own, to the server of the RpcClient `client`."""
        opened = client.call("OpenLease", ttl={"seconds": 600})
        try:
            with cls(opened) as local:
                yield local
        finally:
            client.call("CloseLease", lease=opened.lease)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, descriptors=(), tag=None, **action):
        """Returns the request's tag."""
        tag = next(self._tags) if tag is None else tag
        packet = message_class("LocalRequest")(tag=tag, **action).SerializeToString()
        if descriptors:
            socket.send_fds(self.socket, [packet], descriptors)
        else:
            self.socket.send(packet)
        return tag

    def receive(self):
        """The next reply, or None at the end of the connection."""
        try:
            packet = self.socket.recv(LARGEST_PACKET_BYTES)
        except ConnectionResetError:  # It comes once, ahead of any replies that are left.
            packet = self.socket.recv(LARGEST_PACKET_BYTES)
        return message_class("LocalResponse").FromString(packet) if packet else None

    def reply(self, tag):
        while tag not in self._early:
            reply = self.receive()
            assert reply is not None, "the server closed the connection"
            self._early[reply.tag] = reply
        return self._early.pop(tag)

    def success(self, tag):
        reply = self.reply(tag)
        assert not reply.HasField("error"), reply.error
        return reply

    def call(self, descriptors=(), **action):
        return self.reply(self.send(descriptors, **action))

    def do(self, descriptors=(), **action):
        """A request that must succeed."""
        return self.success(self.send(descriptors, **action))

    def attach(self, memory):
        return self.do([memory.descriptor], attach={"size_bytes": memory.bytes.size}).region

    def catch_up(self):
        """Returns once the server has read all that was sent."""
        self.do(cancel={"tag": 0})
