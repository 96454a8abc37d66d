"""The Faust app that reads history. Every use of Faust's internals is in this file."""

import asyncio
import logging
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any, Protocol, cast

import faust
from aiokafka.errors import NoOffsetForPartitionError  # type: ignore[import-untyped]
from confluent_kafka import KafkaError
from faust.app.base import BootStrategy
from faust.types import TP

from headrace.kafka.access import require_reading
from headrace.kafka.clients import Connection
from headrace.kafka.domain import Domain
from headrace_history_projector.credentials import credentials
from headrace_history_projector.projection import LogRecord

_FOREVER_SECONDS = 10**6
_LEAVE_SECONDS = 1.5


class Receiver(Protocol):
    async def assigned(self, partitions: list[int]) -> dict[int, int]:
        """Where to read each of the partitions that are now ours."""

    async def wants_more(self) -> None:
        """Returns when Faust may fetch again."""

    def receive(self, record: LogRecord) -> None: ...


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False


def warn(connection: Connection, cause: str) -> None:
    """Through the connection, so that an outage is reported once for all clients."""
    connection.warn(KafkaError(KafkaError._TRANSPORT, f"Faust cannot connect: {cause}"))


class _FailedConnections(logging.Handler):
    """aiokafka retries a refused login like an outage, and only its log has the cause."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Unable connect to"):
            cause = record.getMessage().removeprefix("Unable connect to")
            warn(self._connection, cause.strip())


def quieten_libraries(connection: Connection) -> None:
    """They log every failed connection. The projector reports an outage, or a crash, once."""
    if not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
        for name in ("faust", "mode"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        client = logging.getLogger("aiokafka")
        client.setLevel(logging.ERROR)
        client.handlers, client.propagate = [_FailedConnections(connection)], False


def build_app(domain: Domain, team: str, receiver: Receiver) -> faust.App:
    """Call this on the loop that will run the app. Those of one `team` share the partitions."""
    group = domain.topics.group(f"projector-{team}")
    if "security.protocol" in domain.settings.kafka:
        require_reading(domain.connection, domain.topics.history, group)
    app = faust.App(
        group,
        broker=[f"kafka://{_address(each)}" for each in domain.settings.brokers.split(",")],
        broker_credentials=credentials(domain.settings.kafka, domain.connection.tokens),
        broker_client_id="headrace",
        broker_session_timeout=6,
        broker_heartbeat_interval=1,
        broker_rebalance_timeout=10,
        broker_request_timeout=30,
        consumer_auto_offset_reset="none",
        # Otherwise a variable as common as BROKER_URL would override these settings.
        env_prefix="HEADRACE_FAUST_",
        store="memory://",
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    app.boot_strategy = _WithoutProducer(app)
    # It would make folders for tables, of which there are none, in a place that may be read-only.
    cast(Any, app)._create_directories = lambda: None
    # The projector keeps its own cursors, so Faust acknowledges and commits nothing.
    history = app.topic(
        domain.topics.history, key_serializer="raw", value_serializer="raw", acks=False
    )

    @app.agent(history)
    async def follow(stream: faust.StreamT[Any]) -> None:
        events: AsyncIterable[faust.EventT[Any]] = stream.events()
        async for event in events:
            message = event.message
            receiver.receive(
                LogRecord(message.partition, message.offset, message.key, message.value)
            )

    async def stand_by(*_: object, **__: object) -> None:
        if not app.consumer.assignment():  # Then Faust does not seek, which is how we would hear.
            await receiver.assigned([])

    app.on_rebalance_complete.connect(stand_by)
    _steer(app.consumer, domain.topics.history, receiver)
    _wait_for_seeks(cast(Any, app.tables).recovery)
    _mend(cast(Any, app.consumer)._thread)
    return app


def _steer(consumer: Any, topic: str, receiver: Receiver) -> None:
    """Let the receiver say where to read, and when. Faust has no public hook for either."""
    fetch = consumer._getmany

    async def perform_seek() -> None:
        offsets = await receiver.assigned([each.partition for each in consumer.assignment()])
        await consumer.seek_wait({TP(topic, each): offset for each, offset in offsets.items()})

    async def fetch_when_wanted(**arguments: Any) -> Any:
        await receiver.wants_more()
        try:
            records = await fetch(**arguments)
        except NoOffsetForPartitionError:  # Asked between an assignment and its seek.
            return None
        # Given records during a rebalance, Faust would seek before the assignment is settled.
        return records if consumer.flow_active else None

    consumer.perform_seek, consumer._getmany = perform_seek, fetch_when_wanted


def _wait_for_seeks(recovery: Any) -> None:
    """In an outage Faust would silently give up on a seek, and then never read the partition."""
    wait = recovery._wait
    recovery._wait = lambda what, timeout=None: wait(what)


def _mend(thread: Any) -> None:
    """Adjust aiokafka's consumer, which lives on a thread and a loop of its own."""
    run, start, stop = thread._start_thread, thread.on_start, thread.on_thread_stop

    def run_quietly() -> None:
        # The app has a crash as its `crash_reason`, so neither the thread nor asyncio need print
        # it at each new try. After a quick one, nothing awaits this future.
        if (started := thread._thread_running) is not None:
            thread.parent_loop.call_soon_threadsafe(
                started.add_done_callback, lambda it: it.cancelled() or it.exception()
            )
        with suppress(Exception):
            run()

    async def on_start() -> None:
        await start()
        # It would soon stop waiting for us to take one partition's records, and poll the idle
        # ones without it for 1.5 s. That would throttle a backlog, and delay status.
        thread._consumer._fetcher._prefetch_backoff = _FOREVER_SECONDS

    async def on_thread_stop() -> None:
        # In an outage, leaving the group either hangs or is cut short by its own cancellation.
        leaving = asyncio.create_task(stop())
        await asyncio.wait([leaving], timeout=_LEAVE_SECONDS)
        if leaving.cancelled() or not leaving.done():
            left_over = asyncio.all_tasks() - {asyncio.current_task()}
            for task in left_over:
                task.cancel()
            await thread._consumer._client.close()
            await asyncio.gather(*left_over, return_exceptions=True)

    thread._start_thread, thread.on_crash = run_quietly, lambda *_: None
    thread.on_start, thread.on_thread_stop = on_start, on_thread_stop


def _address(broker: str) -> str:
    """librdkafka allows a protocol before the address."""
    return broker.strip().rpartition("://")[2]
