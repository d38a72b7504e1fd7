"""Uvicorn, with a cap on its connections and a timeout on the idle ones.

Its own timeout runs only between requests, and its own limit is applied after a connection has taken a descriptor
and sent a request. So connections are accepted here, and handed to it.
"""

import asyncio
import errno
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedgauge.infra.http.connections import Connection, Connections
from fedgauge.infra.http.limits import Limits

_TICK_SECONDS = 0.1
_FULL_PAUSE_SECONDS = 0.01
_REPLY_PIECE_BYTES = 65_536
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

_log = logging.getLogger("fedgauge")


class Server(uvicorn.Server):
    """Serves `app` on `listener` from `serve_until_told` until `should_exit` is set. `tls` is Uvicorn's options."""

    def __init__(self, app: ASGIApp, listener: socket.socket, limits: Limits, tls: dict[str, Any]) -> None:
        self._app, self._listener = app, listener
        self._connections = Connections(limits.most_connections(), limits.idle_seconds)
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            # Whatever else is installed: h11 bounds a request's head, and asyncio's transports close the socket itself.
            http="h11",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=5,
            **tls,
        )
        super().__init__(config)

    def serve_until_told(self) -> None:
        """Run the event loop on this thread."""
        self.run(sockets=[])

    async def main_loop(self) -> None:
        """Accept connections and time them, for as long as Uvicorn runs."""
        self._listener.setblocking(False)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._accept()), group.create_task(self._keep_time())]
            await super().main_loop()
            for task in tasks:
                task.cancel()
        self._listener.close()

    async def _keep_time(self) -> None:
        # In ticks and not by the clock, so that a pause of the service is not held against its clients.
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._connections.pass_time(_TICK_SECONDS)

    async def _accept(self) -> None:
        loop, handshakes = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        while True:
            try:
                accepted, address = await loop.sock_accept(self._listener)
            except OSError as error:
                _log.warning("Cannot accept a connection: %s.", error.strerror)
                if error.errno in _OUT_OF_RESOURCES:
                    self._connections.make_room()
                await asyncio.sleep(_FULL_PAUSE_SECONDS)
                continue
            # Meanwhile further clients wait in the kernel's queue, where they take no descriptor.
            while not self._connections.has_room():
                self._connections.make_room()
                await asyncio.sleep(_FULL_PAUSE_SECONDS)
            self._connections.add(connection := Connection(accepted, address[0]))
            handshakes.add(task := loop.create_task(self._hand_over(connection)))
            task.add_done_callback(handshakes.discard)

    async def _hand_over(self, connection: Connection) -> None:
        protocol: Any = self.config.http_protocol_class
        state = {"connection": connection}  # which each request's scope gets a copy of
        with suppress(OSError):  # a client that is already gone fails here, and again below
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):  # the handshake failed, and the socket is closed
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                partial(protocol, config=self.config, server_state=self.server_state, app_state=state),
                connection.socket,
                ssl=self.config.ssl,
            )
            if not transport.is_closing():
                transport.set_write_buffer_limits(_REPLY_PIECE_BYTES)  # TLS's larger one would hide a reader's progress

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send, self._connections)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.end()


class _Exchange:
    """One request and its reply. It tells the connection when the service is waiting for the client."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, connections: Connections) -> None:
        self._receive, self._send, self._connections = receive, send, connections
        self._connection: Connection = scope["state"]["connection"]
        self._connection.is_served, self._connection.idle_seconds = True, 0.0
        headers = dict(scope["headers"])
        self._has_more_body = b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"
        self._has_ended = False

    async def receive(self) -> Message:
        """ASGI's `receive`."""
        if not self._has_more_body:
            return await self._receive()
        with self._waiting():
            message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        self._connection.moved(len(message.get("body", b"")))
        return message

    async def send(self, message: Message) -> None:
        """ASGI's `send`. A reply goes in pieces, so that its progress shows."""
        if message["type"] == "http.response.start":
            if self._connections.is_crowded:  # so that busy clients cannot keep every place
                message = {**message, "headers": [*message.get("headers", []), (b"connection", b"close")]}
            with self._waiting():
                await self._send(message)
            return
        body = message.get("body", b"")
        with self._waiting():
            for start in range(0, len(body), _REPLY_PIECE_BYTES):
                piece = body[start : start + _REPLY_PIECE_BYTES]
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
                self._connection.moved(len(piece))
        if not message.get("more_body", False):
            self.end()
            # Most clients read no reply until they have sent the whole body, and would see a reset for a refusal.
            while self._has_more_body:
                self._has_more_body = (await self._receive()).get("more_body", False)
            await self._send({"type": "http.response.body"})

    def end(self) -> None:
        """From now on, the service waits for the client."""
        if not self._has_ended:
            self._has_ended, self._connection.is_served = True, False

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._connection.is_served = False
        try:
            yield
        finally:
            self._connection.is_served = not self._has_ended
