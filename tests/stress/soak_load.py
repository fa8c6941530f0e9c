"""Clients, each with its own connection, that send jobs at random times whatever the answers."""

import asyncio
import itertools
import time
from collections import Counter
from random import Random

import grpc
import numpy as np
from programs import add_node, matmul_node, named, program, reduce_node
from protocol import message_class, path_of
from refusals import assert_refusal
from rpc_client import DEADLINE_SECONDS

ROWS, INNER, SIDE = 128, 128, 1024
CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class Tenant:
    """Its job takes 64 KiB through two resident matrices: 0.3 GFLOP, exact in float32."""

    def __init__(self, server, name, token, seed):
        self.name, self.metadata = name, (("authorization", f"Bearer {token}"),)
        self.counts, self.waits = Counter(), []
        random = np.random.default_rng(seed)
        first, second = (random.integers(-1, 2, (n, SIDE)).astype("f4") for n in (INNER, SIDE))
        with server.connect(token=token) as client:
            client.put("first", client.resident(first))
            client.put("second", client.resident(second))
        operands = random.integers(0, 2, (7, ROWS, INNER)).astype("f4")
        self._cases = [(x, (x @ first @ second).max(axis=1)) for x in operands]
        self._numbers = itertools.count()

    def new_job(self):
        """An ExecuteRequest, and the bytes of its answer, which no recent job shares."""
        number = next(self._numbers) % 2**20
        x, best = self._cases[number % len(self._cases)]
        nodes = [matmul_node(0, 1), matmul_node(4, 2), reduce_node("max", 5, axes=[1])]
        made = program([x, named("first"), named("second"), number], [*nodes, add_node(6, 3)])
        self.counts["sent"] += 1
        return message_class("ExecuteRequest")(program=made), (best + number).tobytes()

    def note_answer(self, response, answer, sent):
        assert response.results[0].data.raw == answer, f"{self.name} got a wrong answer"
        self.counts["right"] += 1
        self.waits.append(time.monotonic() - sent)


class Client:
    def __init__(self, address, tenant, seed):
        self.channel = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        self._tenant, self._random = tenant, Random(seed)

    def _stub(self, kind, method):
        return getattr(self.channel, kind)(
            path_of(method),
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=message_class(f"{method}Response").FromString,
        )

    async def execute(self):
        tenant, sent = self._tenant, time.monotonic()
        request, answer = tenant.new_job()
        execute = self._stub("unary_unary", "Execute")
        try:
            response = await execute(request, timeout=DEADLINE_SECONDS, metadata=tenant.metadata)
        except grpc.aio.AioRpcError as refusal:
            assert_refusal(refusal, "BUSY", "--max-queued")
            tenant.counts["refused"] += 1
        else:
            tenant.note_answer(response, answer, sent)

    async def _arrivals(self, rate, end):
        """A Poisson process, which catches up after a delay."""
        due = time.monotonic()
        while (due := due + self._random.expovariate(rate)) < end:
            await asyncio.sleep(due - time.monotonic())
            yield

    async def offer_calls(self, rate, end):
        async with asyncio.TaskGroup() as calls:
            async for _ in self._arrivals(rate, end):
                calls.create_task(self.execute())

    async def offer_on_pipeline(self, rate, end):
        """A full queue refuses none of these: the server reads them later."""
        tenant, unanswered = self._tenant, {}

        async def requests():
            tags = itertools.count()
            async for _ in self._arrivals(rate, end):
                tag, (request, answer) = next(tags), tenant.new_job()
                unanswered[tag] = answer, time.monotonic()
                yield message_class("PipelineRequest")(jobs=[{"tag": tag, "execute": request}])

        pipeline = self._stub("stream_stream", "Pipeline")
        timeout = end - time.monotonic() + DEADLINE_SECONDS
        async for message in pipeline(requests(), timeout=timeout, metadata=tenant.metadata):
            for reply in message.replies:
                assert reply.HasField("execute"), reply.error
                tenant.note_answer(reply.execute, *unanswered.pop(reply.tag))
        assert not unanswered
