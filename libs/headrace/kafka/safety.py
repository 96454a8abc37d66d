"""The topic settings that the promises rest on."""

from collections.abc import Iterator, Mapping

KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}
COMPACTED = {"cleanup.policy": "compact"}
CLEAN_ELECTIONS = {"unclean.leader.election.enable": "false"}


def durability(replicas: int) -> dict[str, str]:
    """Either two replicas hold a record before it is acknowledged, or one disk does."""
    if replicas >= 3:
        return {"min.insync.replicas": "2"}
    return {"min.insync.replicas": "1", "flush.messages": "1"}


def problems(
    topic: str, required: Mapping[str, str], actual: Mapping[str, str], replicas: int
) -> Iterator[str]:
    """Each way in which a topic could lose data or misread time, with its fix."""
    for name, value in {**required, **CLEAN_ELECTIONS}.items():
        if actual.get(name, value) != value:
            yield f"{topic} has {name}={actual[name]}: set it to {value}"
    replicated = replicas >= 2 and int(actual.get("min.insync.replicas", "1")) >= 2
    if not replicated and actual.get("flush.messages") != "1":
        yield (
            f"{topic} acknowledges records that only one broker's memory holds: "
            "set min.insync.replicas=2 with three replicas, or flush.messages=1"
        )
