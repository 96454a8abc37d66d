"""Who may use the HTTP API: whoever has the token or, if there is none, whoever is on loopback."""

import hmac
import ipaddress
from dataclasses import dataclass, field
from hashlib import sha256

from headrace.errors import ConfigurationError


@dataclass(frozen=True)
class Access:
    host: str
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not _is_loopback(self.host):
            raise ConfigurationError(
                f"The HTTP API will not listen on {self.host!r} with no authentication. "
                "Set HEADRACE_API_TOKEN, or use --host 127.0.0.1."
            )

    @property
    def host_names(self) -> list[str]:
        """Without a token, a web page could read the API by pointing its own name at loopback."""
        if self.token is not None:
            return ["*"]
        own = f"[{self.host}]" if ":" in self.host else self.host
        return ["localhost", "127.0.0.1", "[::1]", own]

    def admits(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, offered = authorization.partition(" ")
        # Digests, so that the time taken does not even tell the token's length.
        digests = (sha256(each.encode()).digest() for each in (offered.strip(), self.token))
        return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
