"""What the client's own processor does, through NumPy on all its cores."""

from collections.abc import Iterator

import numpy as np
from cases import Figures, Scale
from sampling import one_at_a_time, random_matrices, require_product, wall_seconds


def _product(side: int, seconds: float) -> Figures:
    a, b = random_matrices(2, side, side)
    c = np.empty_like(a)
    figures = one_at_a_time(seconds, lambda: wall_seconds(lambda: np.matmul(a, b, out=c)), least=3)
    require_product(a, b, c)
    return figures


def products(scale: Scale) -> Iterator[tuple[str, Figures]]:
    side = 32
    while side <= 8192 // scale.shrink:
        yield f"NumPy {side}", _product(side, scale.seconds(0.12))
        side *= 2
