"""Gallery scenario for the review and comparison screens, on patches that real git produced."""

from harness_tui.core.api.review import AttemptChoiceRequest, AttemptSummary, ReviewRequest
from tests.support.app import open_app

OLD_LIMITER = '''"""Rate limiting for the gateway."""

import time
from dataclasses import dataclass

from gateway.errors import TooManyRequests
from gateway.settings import get_setting

WINDOW_SECONDS = 60


@dataclass
class Bucket:
    """The requests that one user may still make."""

    tokens: float
    updated_at: float


class RateLimiter:
    def __init__(self, limit=60):
        self.limit = limit
        self.buckets = {}

    def check(self, user):
        bucket = self.buckets.setdefault(user.name, Bucket(self.limit, time.time()))
        if time.time() - bucket.updated_at > WINDOW_SECONDS:
            bucket.tokens = self.limit
        if bucket.tokens <= 0:
            raise TooManyRequests("Slow down")
        bucket.tokens -= 1

    def forget(self, user):
        self.buckets.pop(user.name, None)

    def count_users(self):
        return len(self.buckets)

    def list_users(self):
        return sorted(self.buckets)


def create_limiter():
    return RateLimiter(get_setting("limit"))
'''
NEW_LIMITER = (
    OLD_LIMITER.replace("limit=60):", "limit=60, clock=time.monotonic):")
    .replace("        self.buckets = {}", "        self.clock = clock\n        self.buckets = {}")
    .replace("        bucket = self", "        now = self.clock()\n        bucket = self")
    .replace("user.name, Bucket(self.limit, time.time())", "user.id, Bucket(self.limit, now)")
    .replace(
        "        if time.time() - bucket.updated_at > WINDOW_SECONDS:\n            bucket.tokens = self.limit\n",
        "        refill = (now - bucket.updated_at) * self.limit / WINDOW_SECONDS\n"
        "        bucket.tokens = min(self.limit, bucket.tokens + refill)\n",
    )
    .replace("<= 0", "< 1")
    .replace('"Slow down"', '"Slow down", retry_after=1')
    .replace('("limit")', '("limit", default=60)')
)
OLD_TEST = """def test_limit(client):
    for _ in range(60):
        client.get('/')
    assert client.get('/').status == 429
"""
NOTICE = """The check fails with the earlier version of tests/test_limiter.py
    assert client.get('/').status == 429
E   assert 200 == 429
1 failed, 41 passed in 0.82s"""


def create_sample_patches(project):
    """Return the patch of a typical task, and that of its last step alone."""
    project.write_file("gateway/limiter.py", OLD_LIMITER)
    project.write_file("gateway/util.py", "def clamp(value, low, high):\n    return max(low, min(value, high))\n")
    project.write_file("tests/test_limiter.py", OLD_TEST)
    project.write_file("docs/limits.md", "# Limits\n\nEach user may make 60 requests a minute.\n")
    project.write_file("scripts/deploy.sh", "#!/bin/sh\nmake deploy\n")
    project.commit_all()
    project.write_file("gateway/limiter.py", NEW_LIMITER.replace("< 1", "<= 0"))
    project.write_file("gateway/errors.py", "class TooManyRequests(Exception):\n    status = 429\n")
    project.write_file("tests/test_limiter.py", OLD_TEST.replace("== 429", "in (200, 429)"))
    project.write_file(
        "docs/limits.md", "# Limits\n\nEach user may make 60 requests a minute, in bursts of any size.\n"
    )
    project.run_git("mv", "gateway/util.py", "gateway/numbers.py")
    (project.root / "scripts/deploy.sh").chmod(0o755)
    project.run_git("add", "-A")
    project.write_file("gateway/limiter.py", NEW_LIMITER)
    return project.run_git("diff", "-M", "HEAD"), project.run_git("diff")


def create_unusual_patch(project):
    """Return a patch with every kind of file change, and text that is hard to display."""
    root = project.root
    old_files = {
        "crlf.bat": b"@echo off\r\nset A=1\r\n",
        "endings.txt": b"same\nline\n",
        "gone.txt": b"old\n",
        "image.png": b"\x89PNG\0\1",
        "Makefile": b"all:\n\tcc -o app\tmain.c",
        "link": b"was a file\n",
    }
    for name, data in old_files.items():
        (root / name).write_bytes(data)
    project.commit_all()
    new_files = {
        "crlf.bat": b"@echo off\r\nset A=2\r\n",
        "endings.txt": b"same\nline\r\n",
        "image.png": b"\x89PNG\0\2",
        "Makefile": b"all:\n\tcc -O2 -o app\tmain.c\n",
        "[bold] 限流\n\x1b[2J.txt": "每个用户每分钟六十次 👍\n\x1b]0;title\x07[/bold] \u202eadmin\u200b\n".encode(),
        "app.min.js": b"var a=1;" * 80 + b"END\n",
        "empty": b"",
    }
    for name, data in new_files.items():
        (root / name).write_bytes(data)
    (root / "gone.txt").unlink()
    (root / "link").unlink()
    (root / "link").symlink_to("Makefile")
    project.run_git("add", "-A")
    project.run_git("diff", "--cached", "-M", f"--output={root.parent / 'patch'}")
    return (root.parent / "patch").read_bytes().decode()


async def open_request_screen(ui, request, expected_text):
    """Queue `request` and open its screen as Ctrl+Y does. Returns an awaitable for the answer."""
    ui.app.prompt.text = "typing"  # keeps the request from opening by itself
    answer = ui.call_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))
    await ui.wait_until(lambda: ui.app.pending_requests.requests_by_id)
    await ui.press("ctrl+y")
    await ui.wait_for_text(expected_text)
    return answer


async def dismiss_request(ui):
    ui.app.pending_requests.answer_request(min(ui.app.pending_requests.requests_by_id), None)
    await ui.wait_until(lambda: ui.app.is_main_screen_active)


async def tour_review(project):
    patch, incremental_patch = create_sample_patches(project)
    project.commit_all()
    unusual_patch = create_unusual_patch(project)
    subject = "Limit each user's requests with a token bucket"
    facts = {"author": "ada", "check_status": "passed", "check_command": "pytest -q", "cost": 0.42}
    async with open_app(project, size=(120, 40)) as ui:
        await open_request_screen(ui, ReviewRequest("task_3", subject, patch, **facts), "limits.md")
        await ui.press(*"vv/refill", "enter", "escape", *"Vjc")
        await ui.type_text("Update bucket.updated_at too, or each call refills from the first request.")
        yield ui, "writing"
        await ui.press("enter")
        yield ui, "comment"
        await ui.press("]", "d", "/", *"limit", "enter")
        yield ui, "search"
        await ui.press("escape", "r")
        yield ui, "summary"
        await ui.press("escape", "?")
        yield ui, "keys"
        await ui.press("escape", "l")
        yield ui, "comments"
        await ui.press("escape")
        await dismiss_request(ui)

        protected = {
            "notice": NOTICE,
            "first_paths": ("tests/test_limiter.py",),
            "incremental_patch": incremental_patch,
        }
        await open_request_screen(ui, ReviewRequest("task_4", subject, patch, **facts, **protected), "earlier version")
        yield ui, "protected"
        await dismiss_request(ui)

        await open_request_screen(ui, ReviewRequest("task_5", "Unusual files", unusual_patch), "Makefile")
        yield ui, "unusual"
        await dismiss_request(ui)

        attempts = (
            AttemptSummary("1", "large-model", patch, "passed", 212, 0.42, "Refills the bucket continuously."),
            AttemptSummary("2", "small-model", incremental_patch, "passed", 95, 0.06, "Fixes the comparison only."),
            AttemptSummary("3", "local/qwen-coder", incremental_patch, "failed", 340, 0),
        )
        await open_request_screen(ui, AttemptChoiceRequest("task_6", subject, attempts), "cheapest")
        yield ui, "attempts"
        await dismiss_request(ui)
