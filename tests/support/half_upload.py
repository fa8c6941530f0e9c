"""A client to be killed: sends half of a tensor, then waits until its stdin closes.

Usage: half_upload.py ADDRESS LEASE ID SIZE_BYTES
"""

import sys

from programs import leased
from rpc_client import OpenUpload, RpcClient, chunks, header
from tensors import tensor_type


def main(address, lease, number, size_bytes):
    with RpcClient(address) as client:
        OpenUpload(client).send(
            header(leased(lease, int(number)), tensor_type("uint8", [int(size_bytes)])),
            *chunks(bytes(int(size_bytes) // 2)),
        )
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
