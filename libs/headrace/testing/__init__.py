"""Testing workflows without Kafka: the real core in this process, with time that can be skipped."""

from headrace.replaying import check_history
from headrace.testing.kit import Kit

__all__ = ["Kit", "check_history"]
