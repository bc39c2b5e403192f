"""An HTTP proxy that keeps set-up scripts and git away from this machine and its services.

It looks a name up itself, and connects to the very address that it has checked.
"""

import base64
import ipaddress
import re
import select
import socket
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from environments.sandboxes.base import SandboxError

Address = tuple[str, int]

CONNECT_SECONDS = 60
MAX_CONNECTIONS = 128
_HEAD_BYTES = 1 << 16
_PORTS = {"http": 80, "https": 443}
_PYPI = ("pypi.org:443", "files.pythonhosted.org:443")
_OTHER_METADATA = ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")


class AddressRefused(SandboxError):
    """The operator has not allowed this address."""


@dataclass(frozen=True)
class NetworkRules:
    allowed: tuple[str, ...] = ()  # as host or host:port, whatever address they have
    services: tuple[Address, ...] = ()  # the app's own, on any machine
    upstream: Mapping[str, str] = field(default_factory=dict)  # proxies by scheme, and under "no"

    @classmethod
    def of(
        cls, allowed: Iterable[str], services: Iterable[Address], variables: Mapping[str, str]
    ) -> Self:
        """The addresses in `variables`, such as a package index, are allowed too."""
        upstream, hosts = {}, [*_PYPI, *(host.lower() for host in allowed)]
        for name, value in variables.items():
            if name.lower().endswith("_proxy"):
                upstream[name.lower().removesuffix("_proxy")] = value
            else:
                for url in re.findall(r"https?://[^\s,|]+", value):
                    with suppress(ValueError):
                        hosts.append(_written(_address_in(url)))
        return cls(tuple(hosts), tuple(services), upstream)

    @property
    def is_open(self) -> bool:
        return "*" in self.allowed

    @property
    def allows_loopback(self) -> bool:
        return any(host.startswith(("localhost", "127.", "[::1]")) for host in self.allowed)

    def addresses(self, target: Address) -> list[str]:
        """Raises `AddressRefused`, or `OSError` where the name is unknown."""
        found, written = _look_up(target[0]), _written(target)
        if self.is_open or {written, written.rpartition(":")[0]} & set(self.allowed):
            return found
        if any(map(_is_local, found)) or self._is_service(found, target[1]):
            raise AddressRefused(
                f"{written} is this machine, a link-local address or one of Rewardlab's services. "
                "An operator can allow it in REWARDLAB_SETUP_HOSTS."
            )
        return found

    def check(self, url: str) -> None:
        """Raises `AddressRefused`, for a clearer message than a client gives."""
        with suppress(OSError, ValueError):
            self.addresses(_address_in(url))

    def _is_service(self, addresses: list[str], port: int) -> bool:
        for host, own_port in self.services:
            with suppress(OSError):
                if port == own_port and set(_look_up(host)).intersection(addresses):
                    return True
        return False

    def upstream_for(self, scheme: str, host: str) -> str:
        proxy = self.upstream.get(scheme, "")
        if not proxy or proxy_bypass_environment(host, self.upstream):
            return ""
        return proxy if "://" in proxy else f"http://{proxy}"


def variables_for(port: int, rules: NetworkRules) -> dict[str, str]:
    """That lead programs to a proxy on their own loopback."""
    address = f"http://127.0.0.1:{port}"
    direct = "" if rules.allows_loopback else "localhost,127.0.0.1,::1"
    names = {"http_proxy": address, "https_proxy": address, "no_proxy": direct}
    return names | {name.upper(): value for name, value in names.items()}


@contextmanager
def serving(listener: socket.socket, rules: NetworkRules) -> Iterator[None]:
    places = threading.Semaphore(MAX_CONNECTIONS)

    def serve(client: socket.socket) -> None:
        with client, suppress(OSError):
            _serve(client, rules)
        places.release()

    def accept() -> None:
        with suppress(OSError):  # the listener has been shut down
            while places.acquire():
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, name="set-up-proxy", daemon=True).start()
    try:
        yield
    finally:
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def _serve(client: socket.socket, rules: NetworkRules) -> None:
    received = b""
    while b"\r\n\r\n" not in received:
        chunk = client.recv(_HEAD_BYTES)
        if not chunk or len(received) > _HEAD_BYTES:
            return
        received += chunk
    head, _, body = received.partition(b"\r\n\r\n")
    try:
        server, to_server, to_client = _connect(head.decode("latin-1"), rules)
    except (AddressRefused, OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        status = f"{403 if isinstance(error, AddressRefused) else 502} {cause}"
        client.sendall(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{cause}\n".encode())
        return
    with server:
        server.sendall(to_server.encode("latin-1") + body)
        client.sendall(to_client.encode())
        _relay(client, server)


def _connect(head: str, rules: NetworkRules) -> tuple[socket.socket, str, str]:
    """The connection, and what must first be sent to the server and to the client."""
    request, *headers = head.split("\r\n")
    method, url, version = request.split(" ")
    is_tunnel = method == "CONNECT"
    target = _address_in(f"https://{url}" if is_tunnel else url)
    headers = [each for each in headers if not each.lower().startswith(("proxy-", "connection:"))]
    headers += [] if is_tunnel else ["Connection: close"]
    if upstream := rules.upstream_for("https" if is_tunnel else "http", target[0]):
        with suppress(OSError):  # it may be that only the other proxy knows the name
            rules.addresses(target)
        server = socket.create_connection(_address_in(upstream), CONNECT_SECONDS)
        return server, "\r\n".join([request, *headers, *_credentials(upstream), "", ""]), ""
    server = _first_that_answers(rules.addresses(target), target[1])
    if is_tunnel:
        return server, "", "HTTP/1.1 200 OK\r\n\r\n"
    path = urlsplit(url)._replace(scheme="", netloc="").geturl() or "/"
    return server, "\r\n".join([f"{method} {path} {version}", *headers, "", ""]), ""


def _first_that_answers(addresses: list[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), CONNECT_SECONDS / 6)
    return socket.create_connection((addresses[-1], port), CONNECT_SECONDS)


def _relay(client: socket.socket, server: socket.socket) -> None:
    other = {client.fileno(): (client, server), server.fileno(): (server, client)}
    poll = select.poll()
    for descriptor in other:
        poll.register(descriptor, select.POLLIN)
    while True:
        for descriptor, _ in poll.poll():
            source, sink = other[descriptor]
            if not (chunk := source.recv(1 << 16)):
                return
            sink.sendall(chunk)


def _credentials(proxy: str) -> list[str]:
    parts = urlsplit(proxy)
    if not parts.username:
        return []
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
    return [f"Proxy-Authorization: Basic {base64.b64encode(pair).decode()}"]


def _address_in(url: str) -> Address:
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme not in _PORTS:
        raise ValueError("Only http and https addresses can be reached.")
    return parts.hostname, parts.port or _PORTS[parts.scheme]


def _written(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _look_up(host: str) -> list[str]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _is_local(written: str) -> bool:
    address = ipaddress.ip_address(written)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_link_local or address.is_unspecified:
        return True
    if str(address) in _OTHER_METADATA:
        return True
    # A datagram socket sends nothing when it connects. It only picks this machine's own end.
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return bool(probe.getsockname()[0] == str(address))
    return False
