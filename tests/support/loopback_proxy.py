"""A TCP proxy on loopback that counts bytes, cuts connections and deals them to servers."""

import contextlib
import socket
import threading

UP, DOWN = "up", "down"


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class LoopbackProxy:
    """Passes its first connection to the first of `servers`, and so on in turn."""

    def __init__(self, *servers):
        self.servers = list(servers)
        self.bytes = {UP: 0, DOWN: 0}
        self.cuts = 0
        self._plans = []
        self._has_happened = None
        self._doomed_method = None
        self._accepted = 0
        self._pairs = []
        self._threads = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._acceptor.join()
        everything = [each for pair in self._pairs for each in pair]
        _hang_up(*everything)
        for thread in self._threads:
            thread.join()
        for each in [self._listener, *everything]:
            each.close()

    def cut(self, direction, after, everything=False, then_serve=None):
        """Once `after` bytes in all have gone that way, cuts the connection that carries the next
        or every connection. Later connections go to `then_serve`, if it is given."""
        self._plans.append((direction, after, everything, then_serve))

    def lose_reply(self, has_happened):
        """Loses the first bytes from a server that come once `has_happened()` is true, and cuts
        every connection."""
        self._has_happened = has_happened

    def lose_request(self, method):
        """Loses the first call of this method, and cuts every connection."""
        self._doomed_method = method.encode()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            address = self.servers[self._accepted % len(self.servers)]
            self._accepted += 1
            try:
                server = socket.create_connection(("127.0.0.1", int(address.split(":")[1])))
            except OSError:
                client.close()
                continue
            # Once the pair is listed, a cut may close it at any moment.
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._pairs.append((client, server))
            for route in [(client, server, UP), (server, client, DOWN)]:
                self._threads.append(threading.Thread(target=self._pump, args=route))
                self._threads[-1].start()

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 18)) and self._admit(direction, data):
                sink.sendall(data)
        _hang_up(source, sink)
        # Closing with bytes unread resets the connection, which a blocked writer needs to hear.
        source.close()

    def _admit(self, direction, data):
        with self._lock:
            self.bytes[direction] += len(data)
            if direction == UP and self._doomed_method and self._doomed_method in data:
                self._doomed_method = None
                self.cut(UP, 0, everything=True)
            if direction == DOWN and self._has_happened and self._has_happened():
                self._has_happened = None
                self.cut(DOWN, 0, everything=True)
            for plan in self._plans:
                way, after, everything, then_serve = plan
                if way != direction or self.bytes[way] <= after:
                    continue
                self._plans.remove(plan)
                self.cuts += 1
                self.servers = [then_serve] if then_serve else self.servers
                if everything:
                    _hang_up(*(each for pair in self._pairs for each in pair))
                return False
            return True
