"""Decides which requests are admitted, from their Host, Origin and Authorization headers."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from torsor.errors import InvalidArgumentError

TOKEN_VARIABLE = "TORSOR_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_HOST_HEADER = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)
_ORIGIN = re.compile(rf"https?://{_HOST_HEADER.pattern}", re.ASCII)


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    return host.lower() == "localhost" or bool((address := _parse_address(host)) and address.is_loopback)


@dataclass(frozen=True)
class AccessPolicy:
    """The clients that a server admits.

    Attributes:
        host: The address that the server listens on.
        token: The bearer token that API requests must send, or `None`.
        allowed_hosts: Further names that the Host header may have.
        allowed_origins: The origins, such as "https://app.example", whose pages may call the API.

    Raises:
        InvalidArgumentError: `host` is not a loopback address and there is no `token`, or a value is malformed.
    """

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InvalidArgumentError(
                f"Other machines can reach {self.host!r}, so a bearer token is required. Set {TOKEN_VARIABLE}."
            )
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise InvalidArgumentError(f"{TOKEN_VARIABLE} must have at least 16 ASCII characters, and no spaces.")
        for name in self.allowed_hosts:
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise InvalidArgumentError(f"An allowed host is a name without a scheme or a port, got {name!r}.")
        for origin in self.allowed_origins:
            if not _ORIGIN.fullmatch(origin):
                raise InvalidArgumentError(f"An allowed origin has the form https://name[:port], got {origin!r}.")

    def accepts_host(self, header: str) -> bool:
        """Return whether the Host `header` names this server. DNS rebinding needs a name, so it cannot pass."""
        if not (match := _HOST_HEADER.fullmatch(header.lower())):
            return False
        host = match["address"] or match["name"]
        if host in map(str.lower, (self.host, *self.allowed_hosts)) or is_loopback(host):
            return True
        return not is_loopback(self.host) and _parse_address(host) is not None

    def accepts_origin(self, origin: str | None, host_header: str) -> bool:
        """Return whether `origin` is absent, is the server's own, or is one of `allowed_origins`."""
        return origin is None or origin in self.allowed_origins or origin.partition("://")[2] == host_header

    def accepts_authorization(self, header: str) -> bool:
        """Return whether the Authorization `header` has the token, or no token is required."""
        scheme, _, token = header.partition(" ")
        return self.token is None or (
            scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self.token.encode())
        )
