"""The security properties of librdkafka, as Faust takes them."""

import asyncio
import secrets
import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path

from aiokafka.abc import AbstractTokenProvider  # type: ignore[import-untyped]
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials

from headrace.errors import ConfigurationError
from headrace.kafka import security
from headrace.kafka.tokens import Tokens

_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_FALSE = ("false", "f", "0")


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks at each new connection, and Kafka closes one whose token has expired."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def token(self) -> str:
        return (await asyncio.to_thread(self._tokens.current)).value

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions


def credentials(
    kafka: Mapping[str, object], tokens: Tokens | None = None
) -> OAuthCredentials | SASLCredentials | SSLCredentials | None:
    given = security.properties(kafka)
    context = _tls(given) if security.uses_tls(given) else None
    if not security.uses_sasl(given):
        return None if context is None else SSLCredentials(context)
    if tokens is not None:
        return OAuthCredentials(oauth_cb=_TokenProvider(tokens), ssl_context=context)
    if (mechanism := given["sasl.mechanism"]) not in _WITH_PASSWORD:
        raise ConfigurationError(
            f"The projector cannot log in to Kafka with {mechanism} as it is set up. Use "
            f"{', '.join(_WITH_PASSWORD)}, or OAUTHBEARER with a client id and secret or "
            "HEADRACE_OAUTH_TOKEN_PROVIDER."
        )
    return SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    authority = given.get("ssl.ca.location", "probe")
    folder = authority if Path(authority).is_dir() else None
    file = None if folder or authority == "probe" else authority
    try:
        context = ssl.create_default_context(
            cafile=file, capath=folder, cadata=given.get("ssl.ca.pem")
        )
        # Newer Pythons would refuse certificates that librdkafka accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if revoked := given.get("ssl.crl.location"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        _load_identity(context, given)
    except (OSError, ValueError, TypeError) as error:
        cause = security.without_secrets(str(error), given)
        raise ConfigurationError(f"Cannot load what the ssl.* properties name: {cause}") from None
    verifies = given.get("enable.ssl.certificate.verification", "true").lower() not in _FALSE
    names = given.get("ssl.endpoint.identification.algorithm", "https").lower()
    context.check_hostname = verifies and names != "none"
    if not verifies:
        context.verify_mode = ssl.CERT_NONE
    return context


def _load_identity(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    """Python loads a key only from a file, so any other form passes through one, encrypted."""
    if "ssl.certificate.location" in given and "ssl.key.location" in given:
        files = given["ssl.certificate.location"], given["ssl.key.location"]
        context.load_cert_chain(*files, given.get("ssl.key.password", ""))
        return
    if store := given.get("ssl.keystore.location"):
        password = given.get("ssl.keystore.password", "").encode() or None
        key, own, others = pkcs12.load_key_and_certificates(Path(store).read_bytes(), password)
        chain = b"".join(it.public_bytes(serialization.Encoding.PEM) for it in (own, *others) if it)
    elif chain := _pem(given, "ssl.certificate"):
        text = _pem(given, "ssl.key") or chain
        password = given.get("ssl.key.password", "").encode() if b"ENCRYPTED" in text else None
        key = serialization.load_pem_private_key(text, password)
    else:
        return
    if key is None:
        raise ValueError("the keystore holds no key")
    throwaway = secrets.token_hex().encode()
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(throwaway),
    )
    with tempfile.NamedTemporaryFile() as file:
        file.write(locked + chain)
        file.flush()
        context.load_cert_chain(file.name, password=throwaway)


def _pem(given: Mapping[str, str], name: str) -> bytes:
    path = given.get(f"{name}.location")
    return Path(path).read_bytes() if path else given.get(f"{name}.pem", "").encode()
