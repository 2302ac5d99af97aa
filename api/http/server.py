"""The server: granian in this one process, so that killing it leaves no worker behind."""

import asyncio
import errno
import ipaddress
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.net import SocketHolder  # type: ignore[attr-defined]
from granian.server.embed import Server

from evidence_ledger.records.errors import InvalidInput, quoted

from . import feed, limits, logs
from .gateway import Gateway

_SWITCH_SECONDS = 0.0005


def listen(host: str, port: int) -> socket.socket:
    """granian would share a taken port with its holder, and cannot say which free one it got."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=limits.CONNECTIONS)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            message = f"Port {port} is in use. Choose another with --port, or 0 for any free one."
            raise InvalidInput("port_taken", message) from None
        why = os.strerror(number) if number > 0 else "there is no such host"
        message = f"Cannot listen on {quoted(host)}, port {port}: {why}."
        raise InvalidInput("cannot_listen", message) from None


def serve(
    gateway: Gateway, listener: socket.socket, idle_seconds: int, ready: Callable[[str], None]
) -> None:
    """Until SIGTERM or SIGINT. `ready` gets the URL, once connections are accepted."""
    # A receipt gives up the interpreter's lock some thirty times. While another thread computes a
    # report, it would wait the default of 5 ms to get it back each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.run(_serve(gateway, listener, idle_seconds, ready))


class _Granian(Server):
    listener: socket.socket

    def _init_shared_socket(self) -> None:
        self._shd = SocketHolder(self.listener.detach(), False, self.backlog)  # type: ignore[call-arg,assignment]


async def _serve(
    gateway: Gateway, listener: socket.socket, idle_seconds: int, ready: Callable[[str], None]
) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Connections inherit this. It drops a client that has stopped reading its reply.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * idle_seconds)
    server = _Granian(
        gateway,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=limits.CONNECTIONS,
        backpressure=_connections(),
        http1_settings=HTTP1Settings(1000 * idle_seconds, max_buffer_size=limits.HEADER_BYTES),
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {}},
    )
    server.listener = listener
    loop = asyncio.get_running_loop()

    def stop() -> None:
        if server.interrupt_signal:
            _quit()
        logs.log(logging.INFO, "stopping")
        loop.call_later(limits.STOP_SECONDS, _quit)
        feed.stopping.set()
        server.stop()  # type: ignore[no-untyped-call]

    @server.on_startup
    def started() -> None:
        logs.log(logging.INFO, "listening", url=url, pid=os.getpid())
        if not ipaddress.ip_address(host).is_loopback:
            message = "Tokens and references cross the network in the clear. Use a TLS proxy."
            logs.log(logging.WARNING, "message", message=message)
        ready(url)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    await server.serve()
    await asyncio.to_thread(gateway.close)
    logs.log(logging.INFO, "stopped")


def _quit() -> None:
    """Every receipt is durable already, so this is as safe as any crash."""
    logs.log(logging.WARNING, "stopped", unfinished=True)
    os._exit(1)


def _connections() -> int:
    """Each may need a temporary file too, and the ledger must never run out of descriptors."""
    reserved = 4 * limits.THREADS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * limits.CONNECTIONS + reserved
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(ValueError, OSError):
            allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            soft = allowed
        return max(limits.THREADS, (soft - reserved) // 2)
    return limits.CONNECTIONS
