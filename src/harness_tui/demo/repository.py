"""The demo's small service, and the files that the team adds to it."""

INITIAL_FILES = {
    ".gitignore": "__pycache__/\n",
    "README.md": "# Notes\n\nA small service that hands out notes.\n\nRun the tests with `python3 -m unittest`.\n",
    "notes/__init__.py": "",
    "notes/app.py": '''\
"""The notes service."""

NOTES = {"hello": "Hello, world!"}


def handle(client, name):
    """The status and body of the answer to a request."""
    if name not in NOTES:
        return 404, "No such note."
    return 200, NOTES[name]
''',
    "tests/__init__.py": "",
    "tests/test_app.py": """\
import unittest

from notes.app import handle


class App(unittest.TestCase):
    def test_a_note_is_served(self):
        self.assertEqual(handle("reader", "hello"), (200, "Hello, world!"))

    def test_an_unknown_note_is_not_found(self):
        self.assertEqual(handle("reader", "other")[0], 404)
""",
    "traffic.py": '''\
"""Sends a burst of requests to the service, as its code is now, every second, and reports each change."""

import runpy
import time

last = None
while True:
    handle = runpy.run_path("notes/app.py")["handle"]
    statuses = [handle("greedy", "hello")[0] for _ in range(20)]
    if (served := statuses.count(200)) != last:
        print(f"{time.strftime('%X')}  of 20 requests, {served} were served", flush=True)
    last = served
    time.sleep(1)
''',
}

SOAK_TESTS = """\
import time
import unittest

from notes.app import handle


class Soak(unittest.TestCase):
    def test_steady_traffic_is_answered(self):
        for number in range(int({seconds} * 10) + 1):
            self.assertEqual(handle(f"client {{number}}", "hello")[0], 200)
            time.sleep(0.1)
"""

REFILL_WITHOUT_CAP = "        self.tokens += (now - self.last) * self.rate\n"
REFILL = "        self.tokens = min(self.size, self.tokens + (now - self.last) * self.rate)\n"

BUCKET_SOURCE = f'''\
"""A token bucket: a burst of `size` requests, then `rate` a second."""

import time


class Bucket:
    def __init__(self, size, rate, clock=time.monotonic):
        self.size, self.rate, self.clock = size, rate, clock
        self.tokens, self.last = size, clock()

    def take(self):
        now = self.clock()
{REFILL_WITHOUT_CAP}        self.last = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True
'''

BUCKET_TESTS = """\
import unittest

from notes.bucket import Bucket


class Buckets(unittest.TestCase):
    def served_after(self, seconds):
        now = 0
        bucket = Bucket(3, 1, clock=lambda: now)
        now = seconds
        return sum(bucket.take() for _ in range(10))

    def test_a_burst_is_cut_off(self):
        self.assertEqual(self.served_after(0), 3)

    def test_a_long_rest_earns_no_larger_burst(self):
        self.assertEqual(self.served_after(60), 3)
"""

LIMITS_SOURCE = '''\
"""The rate limits, from the environment."""

import os


def limits(env=os.environ):
    burst, rate = int(env.get("NOTES_BURST", 5)), float(env.get("NOTES_RATE", 1))
    if burst < 1 or rate <= 0:
        raise ValueError("NOTES_BURST and NOTES_RATE must be more than 0")
    return burst, rate
'''

LIMITS_TESTS = """\
import unittest

from notes.limits import limits


class Limits(unittest.TestCase):
    def test_the_defaults(self):
        self.assertEqual(limits({}), (5, 1))

    def test_zero_is_refused(self):
        self.assertRaises(ValueError, limits, {"NOTES_RATE": "0"})
"""

DOCS_PAGE = """\
# Rate limits

Each client may send a burst of requests, and then a steady few. Past that, the answer is 429.

| Variable | Default | Meaning |
|---|---|---|
| `NOTES_BURST` | 5 | Requests at once |
| `NOTES_RATE` | 1 | Requests a second after that |
"""

APP_HEAD = 'NOTES = {"hello": "Hello, world!"}\n'
APP_HEAD_LIMITED = f"""\
from collections import defaultdict

from notes.bucket import Bucket
from notes.limits import limits

{APP_HEAD}BUCKETS = defaultdict(lambda: Bucket(*limits()))
"""
APP_LOOKUP = "    if name not in NOTES:\n"
REFUSAL = "Too many requests."
REFUSAL_WITH_ADVICE = "Too many requests. Try again in a second."
APP_LOOKUP_LIMITED = f'    if not BUCKETS[client].take():\n        return 429, "{REFUSAL}"\n{APP_LOOKUP}'

APP_TESTS = """\
import unittest

from notes.app import handle


class RateLimit(unittest.TestCase):
    def test_only_the_greedy_client_is_refused(self):
        self.assertIn(429, [handle("greedy", "hello")[0] for _ in range(50)])
        self.assertEqual(handle("polite", "hello")[0], 200)
"""
