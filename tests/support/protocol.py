"""The protocol's messages and methods, made from the build's descriptor set."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from locations import PROTOSET

SERVICES = tuple(f"telemat.v1.{name}Service" for name in ("Compute", "Tensor", "Job", "Status"))


@cache
def files():
    return descriptor_pb2.FileDescriptorSet.FromString(PROTOSET.read_bytes()).file


@cache
def _pool():
    pool = descriptor_pool.DescriptorPool()
    for file in files():
        pool.Add(file)
    return pool


@cache
def message_class(name):
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"telemat.v1.{name}"))


@cache
def methods():
    """Every method's descriptor, by its bare name."""
    return {
        method.name: method
        for service in SERVICES
        for method in _pool().FindServiceByName(service).methods
    }


def path_of(method):
    return f"/{methods()[method].containing_service.full_name}/{method}"
