"""Sums, products and reductions of Dask arrays, a block at a time on the nearest server.

gpus = telemat.dask.Servers("node-a:50051,node-b:50051")
c = gpus.matmul(a, b).compute()
"""

import importlib.util

if importlib.util.find_spec("dask") is None:
    raise ImportError("telemat.dask needs Dask; install telemat with its extra, as telemat[dask]")

from ._servers import Servers

__all__ = ["Servers"]

Servers.__module__ = __name__
