"""Injects random delays into event loops and thread pools, so that a rare race fails a test often.

Each delay is one that a loaded machine can cause: a descheduled thread, or a process or server that answers late.
"""

import asyncio
import random
import selectors
import time
from concurrent.futures import ThreadPoolExecutor

# The probability of a delay, and its maximum in seconds.
_PROFILES = ((0.3, 0.005), (0.1, 0.05), (0.03, 0.3), (0.01, 0.1))
_POLL_SECONDS = 0.001


class _Jitter:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._probability, self._max_seconds = self._random.choice(_PROFILES)

    def draw_delay(self):
        return self._random.uniform(0, self._max_seconds) if self._random.random() < self._probability else 0

    def sleep_randomly(self):
        if delay := self.draw_delay():
            time.sleep(delay)


def inject_delays(seed, set_attribute=setattr):
    """Delay the event loops created from now on, and all thread pools. `set_attribute` applies each patch."""
    jitter, submit, initialize_loop = _Jitter(seed), ThreadPoolExecutor.submit, asyncio.SelectorEventLoop.__init__

    class DelayingSelector(selectors.DefaultSelector):
        def __init__(self):
            super().__init__()
            self._release_times = {}  # of the ready descriptors that are withheld

        def select(self, timeout=None):
            events, now = super().select(timeout), time.monotonic()
            self._release_times = {
                key.fd: self._release_times.get(key.fd) or now + jitter.draw_delay() for key, _ in events
            }
            released = [(key, mask) for key, mask in events if self._release_times[key.fd] <= now]
            for key, _ in released:
                del self._release_times[key.fd]
            if released:
                jitter.sleep_randomly()
            elif events and timeout != 0:
                time.sleep(_POLL_SECONDS)
            return released

    def submit_delayed(executor, function, /, *args, **kwargs):
        def run_delayed():
            jitter.sleep_randomly()
            try:
                return function(*args, **kwargs)
            finally:
                jitter.sleep_randomly()

        return submit(executor, run_delayed)

    set_attribute(ThreadPoolExecutor, "submit", submit_delayed)
    set_attribute(asyncio.SelectorEventLoop, "__init__", lambda loop: initialize_loop(loop, DelayingSelector()))
