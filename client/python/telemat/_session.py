"""What the copies of one client share."""

import itertools
import math
import time
import weakref
from collections.abc import Sequence

from ._connection import Connection
from ._errors import Error
from ._lease import Keeper
from ._protocol import Message
from ._scope import Crew, Scope
from ._settings import Settings

_MOST_FUTURE_THREADS = 32
_SHUN_SECONDS = 1


class Session:
    def __init__(
        self, addresses: Sequence[str], settings: Settings, keeper: type[Keeper] = Keeper
    ) -> None:
        self.settings = settings
        self.connection = Connection(addresses[0], settings)
        self.keeper = keeper(self.connection)
        weakref.finalize(self, self.keeper.close_soon).atexit = False  # type: ignore[misc]
        self.carriers = Crew(math.inf)  # Their tasks wait for one another.
        self.waiters = Crew(_MOST_FUTURE_THREADS)
        several = len(addresses) > 1 or addresses[0].startswith("dns:")
        self.others = [Connection(it, settings, spreading=True) for it in addresses if several]
        self._turns = itertools.count()
        self._shunned: dict[Connection, float] = {}
        try:
            limits = dict(self.connection.ask("GetStatus").status.limits)
        except BaseException:
            self.close()
            raise
        # A node may have three inputs to itself, and a program twice as many inputs as nodes.
        self.most_nodes = max(limits["max_nodes"] * 2 // 3, 1)
        self.most_inline_bytes = min(limits["max_message_bytes"] // 2, 4 << 20)

    def spread(self, sent: Message, scope: Scope | None) -> Message | None:
        """Runs a self-contained job on the next server that will take it, if there is one."""
        for _ in self.others:
            connection = self.others[next(self._turns) % len(self.others)]
            if time.monotonic() < self._shunned.get(connection, 0):
                continue
            try:
                return connection.call("Execute", sent, scope)
            except Error as failure:
                if failure.code != "UNAVAILABLE" and failure.reason != "BUSY":
                    raise
                self._shunned[connection] = time.monotonic() + _SHUN_SECONDS
        return None

    def close(self) -> None:
        self.keeper.close()
        for connection in self.others:
            connection.close()
