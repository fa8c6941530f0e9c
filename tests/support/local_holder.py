"""A client to be killed: shares memory, leaves downloads waiting, and waits until stdin closes.

Usage: local_holder.py ADDRESS SIZE_BYTES DOWNLOADS
"""

import sys

from local_client import LocalClient, Memory, download, shared
from programs import leased
from rpc_client import RpcClient


def main(address, size_bytes, downloads):
    with RpcClient(address) as client:
        local = LocalClient(client.call("OpenLease"))
        whole = shared(local.attach(Memory(int(size_bytes))), 0, int(size_bytes))
        for _ in range(int(downloads)):
            local.send(**download(leased(local.lease, 1), whole))
        local.catch_up()
        print(local.lease, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
