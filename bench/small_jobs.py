"""The small products that the peers and the Python client are timed on."""

from typing import Any

import numpy as np
from peers.lanes import SMALL_SIDE
from sampling import random_matrices


class SmallJobs:
    """Neighbouring jobs differ, so an answer that goes to the wrong one is caught."""

    COUNT = 131

    def __init__(self) -> None:
        self.pairs = pairs = random_matrices(self.COUNT, 2, SMALL_SIDE, SMALL_SIDE)
        self.operands = list(pairs.reshape(self.COUNT, -1))
        self._products = (pairs[:, 0].astype(np.float64) @ pairs[:, 1]).reshape(self.COUNT, -1)

    def require(self, answers: list[tuple[int, Any]]) -> None:
        """Done after the timing, where it costs nothing."""
        for job, answer in answers:
            if not np.abs(answer.ravel() - self._products[job]).max() <= 2e-5:
                raise RuntimeError("wrong answer in a small product")
