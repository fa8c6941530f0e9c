"""The standard health service, beyond a plain check."""

import grpc
import pytest
from protocol import SERVICES
from refusals import refused
from waiting import PATIENCE_SECONDS, wait_for

SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"


def about(service):
    return bytes([0x0A, len(service)]) + service.encode()


def watch(client, service=""):
    stub = client.channel.unary_stream("/grpc.health.v1.Health/Watch")
    return stub(about(service), timeout=PATIENCE_SECONDS)


def test_checks_by_service(start_server):
    with start_server(devices="cpu").connect() as client:
        check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
        for service in SERVICES:
            assert check(about(service), timeout=PATIENCE_SECONDS) == SERVING
        with pytest.raises(grpc.RpcError) as failure:
            check(about("no.Such"), timeout=PATIENCE_SECONDS)
        assert failure.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_watch_cannot_keep_a_large_request(start_server):
    with start_server(devices="cpu").connect() as client:
        stub = client.channel.unary_stream("/grpc.health.v1.Health/Watch")
        with refused("BAD_REQUEST", "4096 bytes"):
            next(stub(b"\x0a\x80\x20" + b"a" * 4096, timeout=PATIENCE_SECONDS))


def test_a_watch_sees_the_stop_and_does_not_delay_it(start_server):
    server = start_server(devices="cpu", drain_timeout="1h")
    with server.connect() as client:
        whole, unknown = watch(client), watch(client, "no.Such")
        assert (next(whole), next(unknown)) == (SERVING, SERVICE_UNKNOWN)
        server.stop()
        assert next(whole) == NOT_SERVING
        assert whole.code() == unknown.code() == grpc.StatusCode.UNAVAILABLE


def test_a_cancelled_watch_gives_its_place_back(start_server):
    with start_server(devices="cpu", max_pipelines=1).connect() as client:
        first = watch(client)
        assert next(first) == SERVING
        assert watch(client).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        first.cancel()

        def is_served():
            try:
                return next(watch(client)) == SERVING
            except grpc.RpcError:
                return False

        wait_for(is_served, True)
