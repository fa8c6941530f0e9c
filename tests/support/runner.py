"""Sends formulas to a server."""

import itertools
import threading

import grpc
import numpy as np
from formulas import Input, ancestry
from programs import leased, program, split
from refusals import details_of
from tensors import KIB, from_data
from waiting import in_parallel

INLINE_BYTES = 64 * KIB
OUTPUTS_PER_JOB = 256


class Runner:
    """Uploads each input once, when a formula first needs it. Safe to share between threads."""

    def __init__(self, client):
        devices = client.status().devices
        self.client, self.device_count = client, len(devices)
        self.on_gpu = devices[0].backend == "cuda"
        self._lease = client.open_lease(ttl={"seconds": 600})
        self._ids, self._uploads, self._lock = itertools.count(1), {}, threading.Lock()

    def new_ref(self):
        return leased(self._lease, next(self._ids))

    def _operand(self, value):
        if value.ref or not isinstance(value.source, np.ndarray):
            return value.ref or value.source
        shard = self.device_count > 1 and not value.whole
        if not shard and value.source.nbytes <= INLINE_BYTES:
            return value.source
        with self._lock:
            if value not in self._uploads:
                self._uploads[value] = self.client.upload(self.new_ref(), value.source, shard=shard)
            return self._uploads[value]

    def program(self, values, places=None, device=None, dead=()):
        """A Program with an output for each of `values`, and nodes for `dead` too."""
        everything = ancestry([*values, *dead])
        inputs = [value for value in everything if isinstance(value, Input)]
        computed = [value for value in everything if not isinstance(value, Input)]
        numbers = {value: number for number, value in enumerate(inputs + computed)}
        nodes = [
            {"operands": [numbers[x] for x in value.operands], **value.operation}
            for value in computed
        ]
        outputs = zip([numbers[x] for x in values], places or [None] * len(values), strict=True)
        return program([self._operand(value) for value in inputs], nodes, list(outputs), device)

    def execute(self, *values, **options):
        return self.client.call("Execute", program=self.program(values, **options))

    def explain(self, *values, **options):
        return self.client.call("Execute", program=self.program(values, **options), explain=True)

    def evaluate(self, *values, keep=False, shard=False, device=None):
        """Runs one job. Its results are kept and downloaded if asked, or if they are large."""
        if not (keep or shard):
            try:
                return [from_data(x.data) for x in self.execute(*values, device=device).results]
            except grpc.RpcError as failure:
                if details_of(failure).reason != "RESULT_TOO_LARGE":
                    raise
        refs = [self.new_ref() for _ in values]
        self.execute(*values, places=[split(x) if shard else x for x in refs], device=device)
        arrays = [self.client.download(ref) for ref in refs]
        for ref in refs:
            self.client.delete(ref)
        return arrays

    def stored(self, value):
        """Computes `value` in a job of its own, and gives it as an input for later jobs."""
        ref = self.new_ref()
        self.execute(value, places=[ref])
        return Input(self.client.download(ref), ref=ref)

    def check(self, *values, **options):
        """Compares `values` with NumPy. They share jobs, whose kernels compile side by side."""
        assert values, "there were no cases"
        for start in range(0, len(values), OUTPUTS_PER_JOB):
            batch = values[start : start + OUTPUTS_PER_JOB]
            for value, actual in zip(batch, self.evaluate(*batch, **options), strict=True):
                value.assert_is(actual)

    def check_each(self, *values, **options):
        """A job for each value, or list of values, so that no other use stops it from fusing."""
        jobs = [value if isinstance(value, list) else [value] for value in values]
        in_parallel(lambda job: self.check(*job, **options), jobs)

    def some(self, cases, on_gpu):
        """All of `cases` on the CPU, and the same few each time on a GPU, which compiles each."""
        cases = list(cases)
        if not self.on_gpu:
            return cases
        return [cases[i] for i in np.random.default_rng(0).permutation(len(cases))[:on_gpu]]


def launches(reply, operation=None):
    """The most launches that an explained plan has on one device: all, or of one operation."""
    counts = {}
    for kernel in reply.explanation.kernels:
        if operation is None or operation in kernel.operations:
            counts[kernel.device] = counts.get(kernel.device, 0) + kernel.launches
    assert reply.explanation.unlisted_launches == 0
    return max(counts.values(), default=0)


def peak_bytes(reply):
    """The peaks of an explained plan's devices together."""
    return sum(device.peak_bytes for device in reply.explanation.devices)
