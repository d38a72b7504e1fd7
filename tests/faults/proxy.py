"""A network link on loopback that can be cut."""

import socket
import threading
from contextlib import suppress


class Link:
    """A TCP proxy that can go silent, as a partitioned network does.

    While it is cut, nothing passes and nothing is refused or closed. What was sent meanwhile arrives once it is
    healed, as TCP's retransmissions would. `passed` and `held` count the bytes.
    """

    def __init__(self, port, target_port):
        self.port, self._target = port, ("127.0.0.1", target_port)
        self.passed = self.held = 0
        self._whole, self._sockets = threading.Event(), set()
        self._listener = socket.create_server(("127.0.0.1", port))
        self.heal()
        _in_background(self._accept)

    def cut(self):
        self._whole.clear()

    def heal(self):
        self._whole.set()

    def close(self):
        for one in (self._listener, *self._sockets.copy()):
            _hang_up(one)
        self._listener.close()
        self.heal()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        self._whole.wait()
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            self._sockets |= {client, server}
            replies = _in_background(self._forward, server, client)
            self._forward(client, server)
            replies.join()
            self._sockets -= {client, server}

    def _forward(self, source, destination):
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not self._whole.is_set():
                    self.held += len(data)
                self._whole.wait()
                destination.sendall(data)
                self.passed += len(data)
        self._whole.wait()  # not even the end of a connection gets through
        _hang_up(destination)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
