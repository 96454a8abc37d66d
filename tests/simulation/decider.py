"""Real epochs and a real runner of local steps, behind a `Port` that models the service."""

import dataclasses
import math

from headrace.engine.ids import LOCAL_ADDRESS
from headrace.engine.store import MemoryStore
from headrace.kafka.sender import Outgoing
from headrace.worker.runner import Attempt, Runner
from headrace_decider.epoch import Epoch, InboxRecord, ReadRecord, Stage
from headrace_schemas import wire
from headrace_schemas.commands import Tick
from simulation.kafka import Producer
from simulation.services import Service

_TICK = wire.encode(Tick())


class Decider(Service):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.epochs = {}

    def start(self):
        cluster = self.cluster
        self.has_bad_code = self.world.strikes("decider with a bug")
        self._environment = dataclasses.replace(cluster.environment, payloads=self.take_keys())
        self._producer = Producer(self.broker, self, self._sent)
        self._member = self.join(self.topics.group("decider"), self.topics.commands)
        self.runner = Runner(
            cluster.app,
            self.payloads,
            f"{LOCAL_ADDRESS}{self.name}.",
            lambda report, attempt: self.after(0, self._report, attempt.origin, report),
        )
        self._unsent, self._history, self._inbox, self._leave_by = [], {}, {}, {}

    def turn(self):
        self._follow_the_group()
        for epoch, offset in list(self._history.items()):
            records = self.fetch(self.topics.history, epoch.partition, offset)
            self._history[epoch] += len(records)
            epoch.on_history([ReadRecord(each.offset, each.key, each.value) for each in records])
        for epoch, offset in self._inbox.items():
            if records := self.fetch(self.topics.commands, epoch.partition, offset):
                self._inbox[epoch] += len(records)
                epoch.on_commands([InboxRecord(r.offset, r.time, r.value) for r in records])
        self._work()

    def dispose(self):
        super().dispose()
        for epoch in self.epochs.values():
            self.enter(epoch.close)

    # What epochs ask for.

    def clock(self):
        return math.ceil(self.world.time() * 1000)

    def append(self, epoch, records):
        topic = self.topics.history
        self._unsent += [(Outgoing(topic, v, k, epoch.partition), epoch) for k, v in records]
        if epoch.stage is not Stage.CLAIMING:
            self.cluster.audit.note(epoch, records[-1].key)

    def send_tick(self, epoch):
        self._unsent.append((Outgoing(self.topics.commands, _TICK, None, epoch.partition), None))

    def follow_history(self, epoch, offset):
        self._history.pop(epoch, None)
        if offset is not None:
            self._history[epoch] = offset
            self.within(self.world.latency(), self.wake)

    def read_inbox(self, epoch, offset):
        self._inbox[epoch] = offset

    def run_locally(self, epoch, tasks, replies):
        if self.survives():
            self.offer([Attempt(each, epoch) for each in tasks])
            self.runner.hear(replies)

    def lost(self, epoch, reason):
        self.world.faults[f"epoch lost: {reason.partition(':')[0]}"] += 1
        self._discard(epoch)
        self.after(self.world.random.uniform(0.1, 1), self._reclaim, epoch)

    # The service's loop.

    def _work(self):
        epochs = list(self.epochs.values())
        busy = any([epoch.work() for epoch in epochs])  # noqa: C419 - each must have its turn.
        if not self._producer.in_flight:
            for epoch in epochs:
                epoch.flush()
                busy = busy or bool(epoch.backlog and epoch.stage is Stage.SERVING)
            batch, self._unsent = self._unsent, []
            self._producer.submit(batch)
        if busy:
            self.within(0.001, self._work)
        elif times := [at for epoch in epochs if (at := epoch.wake_at()) is not None]:
            self.within(min(max(min(times) - self.clock(), 1) / 1000, 2), self._work)
        if self._history:
            self.within(0.05, self.wake)

    def _sent(self, batch, reports):
        for (record, epoch), (_, error, offset) in zip(batch, reports, strict=True):
            if epoch is not None:
                epoch.on_appended(record.key, offset, error and error.str())
        self._work()

    def _report(self, epoch, report):
        epoch.on_local_report(report)
        self.within(0, self._work)

    def _follow_the_group(self):
        lost, leaving, new = self._member.changes()
        for partition in leaving:
            if partition not in self._leave_by:
                self._leave_by[partition] = self.time() + 2.5
                self.epochs[partition].drain()
                self.after(1.5, self._hand_back, self.epochs[partition])
        over = [
            p for p, at in self._leave_by.items() if at < self.time() or self.epochs[p].is_drained
        ]
        for partition in dict.fromkeys(lost + over):
            self._leave_by.pop(partition, None)
            self._discard(self.epochs.pop(partition))
            self._member.release(partition)
        if self._leave_by:
            self.within(0.1, self.wake)
        for partition in new:
            self._claim(partition)

    def _claim(self, partition):
        self.cluster.stores.append(store := MemoryStore())
        epoch = self.epochs[partition] = Epoch(self._environment, partition, store, self)
        epoch.claim(self.name)

    def _reclaim(self, epoch):
        partition = epoch.partition
        if self.epochs.get(partition) is epoch and partition not in self._leave_by:
            if not self.broker.downtime and self._member.commit({partition: (0, "")}):
                self._claim(partition)
                self._work()
            else:
                self.after(1, self._reclaim, epoch)

    def _discard(self, epoch):
        epoch.close()
        self._unsent = [each for each in self._unsent if each[1] is not epoch]
        self._inbox.pop(epoch, None)
        self._hand_back(epoch)

    def _hand_back(self, epoch):
        self.runner.hand_back_all(lambda each: each.origin is epoch)
