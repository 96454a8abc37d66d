"""A one-node Apache Kafka for development and tests."""

from headrace_cli.broker.jars import kafka_version
from headrace_cli.broker.launcher import LocalBroker

__all__ = ["LocalBroker", "kafka_version"]
