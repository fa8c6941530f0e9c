"""The protocol's messages and methods, made from the build's descriptor set."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from locations import PROTOSET

SERVICES = ("telemat.v1.ComputeService", "telemat.v1.TensorService", "telemat.v1.StatusService")


@cache
def _pool():
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(PROTOSET.read_bytes()).file:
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
