"""Telling Kafka's refusals, which waiting does not cure, from its outages."""

import re

from confluent_kafka import KafkaError

from headrace.errors import ConfigurationError

FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
# The last is Kafka's answer to a session that is renewed twice within a second.
_CUT_OFF = re.compile(r"transport failure|disconnect|timed out|no token|SASL state", re.IGNORECASE)


class AccessDeniedError(ConfigurationError):
    """The principal lacks an ACL."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Kafka's ACLs do not allow this ({what.rstrip('. ')}). With the same credentials, "
            "`headrace init APP --check --role ROLE` lists what is missing."
        )


def login_advice(code: int, text: str) -> str | None:
    """What to change, if a connection failed because of this side's security settings."""
    if code == KafkaError._AUTHENTICATION and not _CUT_OFF.search(text):
        return "Check sasl.mechanism and the credentials"
    if "certificate verify failed" in text:
        return "Set ssl.ca.location to the CA that signed the brokers' certificates for this name"
    if re.search(r"alert (certificate|bad certificate|unknown ca)", text):
        return "Set ssl.certificate.location and ssl.key.location to a pair that Kafka trusts"
    return None
