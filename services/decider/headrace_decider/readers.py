"""The decider's two readers. Each has a thread, and talks to the main thread by callbacks."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable

from confluent_kafka import OFFSET_END, TIMESTAMP_LOG_APPEND_TIME, TopicPartition

from headrace.kafka.background import start_thread
from headrace.kafka.domain import Domain
from headrace.kafka.registry import Registry, is_framed, open_registry
from headrace.kafka.subscription import Subscription, position_of, read_batch
from headrace.telemetry.traceparent import in_headers
from headrace_decider.epoch import Epoch, InboxRecord, ReadRecord, Stage
from headrace_decider.mailbox import Mailbox

Post = Callable[..., None]
"""Has the main thread call a function with arguments."""
_MOST_BACKLOG_RECORDS = 4000
_MOST_BACKLOG_BYTES = 32 * 2**20
_COMMIT_SECONDS = 1.0
_LISTEN_SECONDS = 0.05


def throw(error: BaseException) -> None:
    """Post this to have another thread's error raised on the main one."""
    raise error


class InboxReader:
    """Holds the group membership, and reads a partition only for an epoch that asked.

    The member never fetches: a second consumer does, assigned at the epoch's own offset. Inbox
    offsets may have gaps, so a skipped command would go unnoticed, and no offset lookup, pause or
    rebalance may be allowed to move the position.
    """

    def __init__(
        self,
        domain: Domain,
        post: Post,
        on_assign: Callable[[list[int]], None],
        on_revoke: Callable[[list[int], bool], None],
    ) -> None:
        self._domain, self._post = domain, post
        self._on_assign, self._on_revoke = on_assign, on_revoke
        self._orders = Mailbox[Callable[[], None]]()
        self._assigned: set[int] = set()
        self._epochs: dict[int, Epoch] = {}
        self._committed: dict[int, tuple[int, str]] = {}
        self._batches_in_hand = threading.Semaphore(4)
        self._registry = open_registry(domain.settings)

    def read(self, epoch: Epoch, offset: int) -> None:
        def order() -> None:
            if epoch.partition in self._assigned and epoch.stage is Stage.SERVING:
                self._let_go(epoch.partition)
                self._epochs[epoch.partition] = epoch
                topic = self._group.topic
                self._consumer.incremental_assign([TopicPartition(topic, epoch.partition, offset)])

        self._orders.put(order)

    def stop_reading(self, epoch: Epoch) -> None:
        def order() -> None:
            if self._epochs.get(epoch.partition) is epoch:
                self._let_go(epoch.partition)

        self._orders.put(order)

    def check_ownership(self, epoch: Epoch, answer: Callable[[Epoch, bool], None]) -> None:
        """The coordinator takes a commit only from a current member of the group."""

        def order() -> None:
            offsets = {epoch.partition: (epoch.confirmed_offset, "")}
            ours = epoch.partition in self._assigned and self._group.commit(offsets, wait=True)
            self._post(answer, epoch, ours)

        self._orders.put(order)

    def run(self, stopping: threading.Event) -> None:
        connection, topics = self._domain.connection, self._domain.topics
        self._consumer = connection.consumer(topics.group("inbox"))
        self._group = Subscription(
            connection,
            topics.commands,
            topics.group("decider"),
            self._assign,
            self._revoke,
            stay_paused=True,
        )
        try:
            commit_at = listen_at = 0.0
            while not stopping.is_set():
                for order in self._orders.take(0):
                    order()
                if self._is_crowded():
                    time.sleep(0.002)
                elif self._batches_in_hand.acquire(timeout=0.1):
                    self._read_batch()
                if (now := time.monotonic()) >= listen_at:
                    listen_at = now + _LISTEN_SECONDS
                    self._group.read(0, 1)
                if now >= commit_at:
                    commit_at = now + _COMMIT_SECONDS
                    self._commit_for_lag_monitors()
        finally:
            self._group.close()
            self._consumer.close()

    def _let_go(self, partition: int) -> None:
        if self._epochs.pop(partition, None) is not None:
            self._consumer.incremental_unassign([TopicPartition(self._group.topic, partition)])

    def _is_crowded(self) -> bool:
        epochs = [each for each in self._epochs.values() if each.stage is Stage.SERVING]
        return (
            sum(len(each.backlog) for each in epochs) > _MOST_BACKLOG_RECORDS
            or sum(each.backlog_bytes for each in epochs) > _MOST_BACKLOG_BYTES
        )

    def _read_batch(self) -> None:
        by_partition: defaultdict[int, list[InboxRecord]] = defaultdict(list)
        waiting_to_read = len(self._epochs) < len(self._assigned)
        seconds = 0.01 if waiting_to_read else 0.1
        for message in read_batch(self._domain.connection, self._consumer, seconds, 2000):
            (partition, offset), (kind, at) = position_of(message), message.timestamp()
            # A time that a producer chose must not fire timers.
            append_time = at if kind == TIMESTAMP_LOG_APPEND_TIME else 0
            traceparent = in_headers(headers) if (headers := message.headers()) else ""
            by_partition[partition].append(
                InboxRecord(offset, append_time, message.value(), traceparent)
            )
        batch = [(self._epochs[p], each) for p, each in by_partition.items() if p in self._epochs]
        if self._registry is not None:
            batch = [each for each in batch if self._unframe(self._registry, *each)]
        if batch:
            self._post(self._hand_over, batch)
        else:
            self._batches_in_hand.release()

    def _unframe(self, registry: Registry, epoch: Epoch, records: list[InboxRecord]) -> bool:
        """Rewrite the Confluent-framed records. Returns False if that has to go on elsewhere.

        While the registry is being asked, the partition rests, and the others carry on.
        """
        framed = [(n, each.value) for n, each in enumerate(records) if is_framed(each.value)]

        def rewrite() -> None:
            for n, value in framed:
                command = registry.command(value, lambda: epoch.stage is not Stage.SERVING)
                records[n] = records[n]._replace(value=command)

        def rewrite_and_resume() -> None:
            rewrite()
            self._post(epoch.on_commands, records)
            self.read(epoch, records[-1].offset + 1)

        if all(registry.knows(value) for _, value in framed):
            rewrite()
            return True
        self._let_go(epoch.partition)
        start_thread("registry", rewrite_and_resume, lambda error: self._post(throw, error))
        return False

    def _hand_over(self, batch: list[tuple[Epoch, list[InboxRecord]]]) -> None:
        for epoch, records in batch:
            epoch.on_commands(records)
        self._batches_in_hand.release()

    def _commit_for_lag_monitors(self) -> None:
        offsets = {p: (each.confirmed_offset, "") for p, each in self._epochs.items()}
        if offsets != self._committed:
            self._committed = offsets
            self._group.commit(offsets)

    def _assign(self, partitions: list[int]) -> dict[int, int]:
        self._assigned.update(partitions)
        self._post(self._on_assign, partitions)
        return dict.fromkeys(partitions, OFFSET_END)

    def _revoke(self, partitions: list[int], lost: bool) -> None:
        self._on_revoke(partitions, lost)
        self._commit_for_lag_monitors()
        self._assigned.difference_update(partitions)
        for each in partitions:
            self._let_go(each)


class HistoryReader:
    """Apart from the inbox's consumer, so that restoring one partition holds up no other."""

    def __init__(self, domain: Domain, post: Post) -> None:
        self._domain, self._post = domain, post
        self._orders = Mailbox[tuple[Epoch, int | None]]()
        self._epochs: dict[int, Epoch] = {}
        self._batches_in_hand = threading.Semaphore(2)

    def follow(self, epoch: Epoch, offset: int | None) -> None:
        self._orders.put((epoch, offset))

    def run(self, stopping: threading.Event) -> None:
        connection, topics = self._domain.connection, self._domain.topics
        self._consumer = connection.consumer(topics.group("restore"), {"fetch.wait.max.ms": 20})
        try:
            while not stopping.is_set():
                self._obey_orders()
                if self._epochs and self._batches_in_hand.acquire(timeout=0.1):
                    by_partition: defaultdict[int, list[ReadRecord]] = defaultdict(list)
                    for message in read_batch(connection, self._consumer, 0.02, 200):
                        partition, offset = position_of(message)
                        record = ReadRecord(offset, message.key(), message.value())
                        by_partition[partition].append(record)
                    batch = [(self._epochs[p], each) for p, each in by_partition.items()]
                    self._post(self._hand_over, batch)
        finally:
            self._consumer.close()

    def _obey_orders(self) -> None:
        for epoch, offset in self._orders.take(0 if self._epochs else 0.2):
            position = TopicPartition(self._domain.topics.history, epoch.partition, offset or 0)
            if self._epochs.pop(epoch.partition, None) is not None:
                self._consumer.incremental_unassign([position])
            if offset is not None:
                self._epochs[epoch.partition] = epoch
                self._consumer.incremental_assign([position])

    def _hand_over(self, batch: list[tuple[Epoch, list[ReadRecord]]]) -> None:
        for epoch, records in batch:
            epoch.on_history(records)
        self._batches_in_hand.release()
