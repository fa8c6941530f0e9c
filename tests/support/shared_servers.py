"""One server for each backend, started when a test first asks for it."""

import os
from contextlib import ExitStack
from functools import cached_property

import pytest
from backends import ALL_GPUS
from server_process import ServerProcess, StartError


class SharedServers(ExitStack):
    """Stops the servers when it is closed."""

    def __init__(self, make_folder):
        super().__init__()
        self._make_folder = make_folder
        self._outcomes = {}

    def of(self, backend):
        """The backend's server. Skips the test if the machine lacks the GPUs for it."""
        if backend.multi_gpu and self._gpu_count < 2:
            pytest.skip(f"needs two GPUs, and there are {self._gpu_count}")
        if backend not in self._outcomes:
            try:
                self._outcomes[backend] = self._start(backend)
                self.callback(self._outcomes[backend].stop)
            except StartError as error:
                self._outcomes[backend] = error
        outcome = self._outcomes[backend]
        if isinstance(outcome, StartError):
            required = backend.multi_gpu or os.environ.get("TELEMAT_TEST_REQUIRE_CUDA") == "1"
            if backend.kind == "cuda" and not required:
                pytest.skip(f"no usable GPU: {str(outcome).splitlines()[-1]}")
            pytest.fail(str(outcome), pytrace=False)
        assert outcome.process.poll() is None, f"the server has died:\n{outcome.log()[-5000:]}"
        return outcome

    def _start(self, backend):
        return ServerProcess(self._make_folder(backend.kind), **backend.flags)

    @cached_property
    def _gpu_count(self):
        """Found without peer access, so that a fault on a link cannot pass for a missing GPU."""
        try:
            server = self._start(ALL_GPUS.through_host())
        except StartError:
            return 0
        try:
            with server.connect() as client:
                return len({device.uuid for device in client.status().devices})
        finally:
            server.stop()
