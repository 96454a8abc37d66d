"""The user's security properties: whether they agree, and what must never be shown."""

import re
from collections.abc import Mapping

from headrace.errors import ConfigurationError

WHERE = "HEADRACE_KAFKA_* and the [kafka] table of headrace.toml"
_SECRET = re.compile(r"password|passphrase|secret|key\.pem|\.config$")
_ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
}


def properties(given: Mapping[str, object]) -> dict[str, str]:
    """As text, with one name for each. Refuses what librdkafka would quietly send in the clear."""
    found = {
        _ALIASES.get(name, name): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in given.items()
    }
    if "security.protocol" not in found:
        for name in found:
            if name.startswith(("sasl.", "ssl.")):
                raise ConfigurationError(
                    f"The Kafka property {name} has no effect without security.protocol. Set "
                    "HEADRACE_KAFKA_SECURITY_PROTOCOL to sasl_ssl, ssl or sasl_plaintext."
                )
    elif uses_sasl(found):
        if "sasl.mechanism" not in found:
            raise ConfigurationError(
                "SASL needs a mechanism. Set HEADRACE_KAFKA_SASL_MECHANISM to PLAIN, "
                "SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."
            )
        found["sasl.mechanism"] = found["sasl.mechanism"].upper()
    return found


def uses_sasl(found: Mapping[str, str]) -> bool:
    return found.get("security.protocol", "").lower().startswith("sasl")


def uses_tls(found: Mapping[str, str]) -> bool:
    return found.get("security.protocol", "").lower().endswith("ssl")


def without_secrets(text: str, found: Mapping[str, str]) -> str:
    """One line, for text that another program wrote and may have quoted a property in."""
    secrets = [value for name, value in found.items() if value and _SECRET.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return " ".join(text.split())
