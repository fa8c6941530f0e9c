"""Seeded random programs over all the operations agree with NumPy, fused or not."""

import pytest
from formulas import Input, ancestry
from random_formulas import random_formula
from samples import pick, seeded
from tensors import DTYPES
from waiting import in_parallel


@pytest.mark.parametrize("batch", range(3))
def test_random_formulas(runner, batch):
    # Few types and formulas on a GPU, which compiles each mixture.
    dtypes, count = (("int32", "float32"), 5) if runner.on_gpu else (DTYPES, 50)

    def check(seed):
        rng = seeded("formula", seed)
        ends = random_formula(rng, dtypes, length=10)
        last = runner.device_count - 1
        runner.check(
            *ends, **pick(rng, ({}, {}, {"keep": True}, {"shard": True}, {"device": last}))
        )
        runner.check(*(value for value in ancestry(ends) if not isinstance(value, Input)))

    in_parallel(check, range(batch * count, (batch + 1) * count))
