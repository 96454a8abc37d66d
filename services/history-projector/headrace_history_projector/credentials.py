"""The security properties of librdkafka, as Faust takes them."""

import ssl
from collections.abc import Mapping

from faust.auth import SASLCredentials, SSLCredentials

from headrace.errors import ConfigurationError

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


def credentials(kafka: Mapping[str, object]) -> SASLCredentials | SSLCredentials | None:
    given = {name: str(value) for name, value in kafka.items()}
    protocol = given.get("security.protocol", "plaintext").lower()
    context = _tls(given) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return None if context is None else SSLCredentials(context)
    mechanism = given.get("sasl.mechanism", given.get("sasl.mechanisms", "GSSAPI"))
    if mechanism not in _MECHANISMS:
        raise ConfigurationError(
            f"The projector cannot log in to Kafka with {mechanism}. "
            f"Set sasl.mechanism to one of {', '.join(_MECHANISMS)}."
        )
    return SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(
            cafile=given.get("ssl.ca.location"), cadata=given.get("ssl.ca.pem")
        )
        if certificate := given.get("ssl.certificate.location"):
            key, password = given.get("ssl.key.location"), given.get("ssl.key.password")
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        raise ConfigurationError(f"Cannot load the files that ssl.* names: {error}") from None
    context.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
    return context
