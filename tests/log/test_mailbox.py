"""The decider sleeps on its mailbox, so a missed wake-up is a timer that never fires."""

import signal
import threading
import time

from headrace_decider.mailbox import Mailbox


def test_a_wait_ends_even_if_its_time_runs_out_inside_a_signal_handler():
    mailbox = Mailbox()
    assert mailbox.take(0) == []
    before = signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.2))
    rescue = threading.Timer(60, mailbox.put, ["rescued"])
    try:
        rescue.start()
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        assert mailbox.take(0.1) == []
    finally:
        rescue.cancel()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_what_threads_put_wakes_the_taker_and_keeps_its_order():
    mailbox, taken = Mailbox(), []

    def put_all(name):
        for number in range(20_000):
            mailbox.put((name, number))

    for name in "abc":
        threading.Thread(target=put_all, args=[name]).start()
    while len(taken) < 60_000:
        taken += mailbox.take(3600)
    for name in "abc":
        assert [number for each, number in taken if each == name] == list(range(20_000))
