import pytest

from headrace.errors import ConfigurationError
from headrace_history_projector.credentials import credentials
from headrace_history_projector.http_server import listen


def test_a_port_in_use_names_the_flag():
    with (
        listen("127.0.0.1", 0) as taken,
        pytest.raises(ConfigurationError, match=r"in use.*--port"),
    ):
        listen("127.0.0.1", taken.getsockname()[1])


def test_kafka_security_settings_reach_faust():
    assert credentials({}) is None
    assert credentials({"security.protocol": "SSL"}).context.check_hostname
    login = {"security.protocol": "sasl_ssl", "sasl.username": "u", "sasl.password": "p"}
    scram = credentials({**login, "sasl.mechanism": "SCRAM-SHA-512"})
    assert (scram.protocol.value, scram.mechanism.value) == ("SASL_SSL", "SCRAM-SHA-512")
    assert (scram.username, scram.password) == ("u", "p")
    with pytest.raises(ConfigurationError, match="cannot log in to Kafka with GSSAPI"):
        credentials({**login, "sasl.mechanism": "GSSAPI"})
