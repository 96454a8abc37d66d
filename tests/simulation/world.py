"""Virtual time, and processes that can crash, freeze and be wrong about the hour."""

import asyncio
import heapq
import itertools
import traceback
from collections import Counter
from random import Random

EPOCH_SECONDS = 1_800_000_000


class World:
    """Also stands in for the `time` module, as the process that is running sees it."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 0.0
        self.current = None
        self.rates = {}
        """The chance of each kind of fault, wherever it could strike."""
        self.faults = Counter()
        self.crashes, self.processes = [], []
        self._agenda, self._order = [], itertools.count()

    def strikes(self, fault):
        rate = self.rates.get(fault)
        if struck := bool(rate) and self.random.random() < rate:
            self.faults[fault] += 1
        return struck

    def latency(self):
        if self.strikes("slow network"):
            return self.random.expovariate(1 / 2)
        return self.random.uniform(0.001, 0.03)

    def after(self, seconds, function, *args, process=None):
        heapq.heappush(
            self._agenda, (self.now + seconds, next(self._order), process, function, args)
        )

    def run_until(self, end):
        agenda = self._agenda
        while agenda and agenda[0][0] <= end and not self.crashes:
            self.now, _, process, function, args = heapq.heappop(agenda)
            if process is None:
                function(*args)
            elif process.alive and process.frozen_until > self.now:
                entry = process.frozen_until, next(self._order), process, function, args
                heapq.heappush(agenda, entry)
            elif process.alive:
                process.enter(function, *args)
        self.now = end

    def time(self):
        return EPOCH_SECONDS + self.now + self.current.skew

    def monotonic(self):
        return self.current.time()

    def sleep(self, seconds):
        self.current.block(seconds)


class Process(asyncio.AbstractEventLoop):
    """An event loop, so that asyncio code runs on virtual time."""

    def __init__(self, world):
        self.world, self.alive = world, True
        self.name = f"{type(self).__name__}-{len(world.processes)}"
        self.frozen_until = self._blocked = 0.0
        self.skew = world.random.uniform(-4, 4) if world.strikes("clock skew") else 0.0
        self._tasks, self._planned = [], {}
        world.processes.append(self)

    def enter(self, function, *args):
        self.world.current, outer = self, asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            function(*args)
        except Exception:
            self._fail(traceback.format_exc())
        finally:
            asyncio._set_running_loop(outer)

    def after(self, seconds, function, *args):
        self.world.after(seconds, function, *args, process=self)

    def within(self, seconds, function):
        """Call it no later than that, and once however often this is asked."""
        due = self.world.now + seconds
        if due < self._planned.get(function, float("inf")):
            self._planned[function] = due
            self.after(seconds, self._if_planned, function, due)

    def survives(self):
        """Asked before each piece of I/O. What a dead process goes on to do reaches nobody."""
        if self.alive and self.world.strikes("crash at I/O"):
            self.crash()
        return self.alive

    def crash(self):
        self.alive = False

    def block(self, seconds):
        self._blocked += seconds

    def dispose(self):
        """End every coroutine now, so that the garbage collector runs none in a later seed."""
        self.alive = False
        for task in self._tasks:
            self.enter(task.get_coro().close)

    def _if_planned(self, function, due):
        if self._planned.get(function) == due:
            del self._planned[function]
            function()

    def _fail(self, text):
        if self.alive:
            self.world.crashes.append(f"{self.name} failed: {text}")

    # What asyncio needs.

    def time(self):
        return 1000 + self.world.now + self._blocked

    def call_soon(self, callback, *args, context=None):
        return self.call_later(0, callback, *args, context=context)

    def call_later(self, delay, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self.after(delay, lambda: handle.cancelled() or handle._run())
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **keywords):
        self._tasks.append(task := asyncio.Task(coro, loop=self, **keywords))
        task.add_done_callback(lambda _: task.cancelled() or task.result())
        return task

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if error := context.get("exception"):
            self._fail("".join(traceback.format_exception(error)))
