"""TCP keepalive for the SDKs' aiohttp transport, which ignores its `socket_options`."""

import socket
from functools import partial
from typing import Any

lazy import aiohttp

KEEPALIVE_INTERVAL_SECONDS = 60  # below the idle timeout of common NAT gateways and load balancers
IDLE_TIME_OPTION = getattr(socket, "TCP_KEEPIDLE", 0x10)  # 0x10 is TCP_KEEPALIVE, the same option on macOS


def enable_keepalive(http_client: Any) -> None:
    """Configure the direct transport and those for the proxies in the environment, which httpx does not expose."""
    for transport in filter(None, [http_client._transport, *http_client._mounts.values()]):
        transport.client = partial(_create_session, transport)


def _create_session(transport: Any) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(
        ssl=transport.ssl_context,
        limit=transport.limits.max_connections,
        keepalive_timeout=transport.limits.keepalive_expiry,
        socket_factory=create_socket,
    )
    return aiohttp.ClientSession(connector=connector)


def create_socket(address_info: tuple[Any, ...]) -> socket.socket:
    connection = socket.socket(*address_info[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option in (IDLE_TIME_OPTION, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_INTERVAL_SECONDS)
    return connection
