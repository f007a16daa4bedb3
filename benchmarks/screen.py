"""Benchmark the installed app in a terminal, on large input. `--scale` multiplies the size."""

import argparse
import asyncio
import fcntl
import importlib.metadata
import json
import os
import random
import re
import signal
import statistics
import struct
import sysconfig
import tempfile
import termios
import time
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

from harness_tui.core.agent import session_store
from harness_tui.core.agent.conversation import Conversation
from harness_tui.core.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from tests.support.app import open_terminal
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import Project, call_tool

TERMINAL_SIZE = (160, 48)
MESSAGES_PER_EPOCH = 5000  # messages: about 160,000 tokens
STREAMED_CHARS, STREAM_SECONDS = 100_000, 10  # characters: 2,500 tokens a second
REPLY_TEMPLATE = (
    "Answer {0} has **bold** and `code`.\n\n- one\n- two\n\n```python\ndef f(x):\n    return x + {0}\n```\n\n"
)


@contextmanager
def create_temp_project():
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory).resolve(), server)
        yield project


@contextmanager
def open_idle_terminal(project, *args, mode="bypass"):
    with open_terminal(project, "--permission-mode", mode, *args, size=TERMINAL_SIZE) as screen:
        screen.wait_for_text("% context")
        screen.dump_screen(delay_seconds=2)
        yield screen


def measure_response_ms(screen, keys, text):
    """Return the milliseconds from sending `keys` until `text` is displayed."""
    started = screen.send_keys(keys)
    return 1000 * (screen.wait_for_text(text, 60) - started)


def measure_echo_latency(screen, count=80):
    """Measure echo latency and the app's CPU usage while typing `count` keys without waiting for each echo."""
    rng, process = random.Random(0), screen.session_process
    text, times = "qz" + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=count)), []
    cpu = sum(process.cpu_times()[:2])
    for key in text:
        time.sleep(rng.uniform(0.04, 0.11))
        times.append(screen.send_keys(key))
    cpu_fraction = (sum(process.cpu_times()[:2]) - cpu) / (times[-1] - times[0])
    latencies_ms = [1000 * (screen.wait_for_text(text[: n + 1], 60) - times[n]) for n in range(2, len(text))]
    return {
        "echo p95 ms": statistics.quantiles(latencies_ms, n=20)[-1],
        "worst ms": max(latencies_ms),
        "CPU %": 100 * cpu_fraction,
    }


def measure_command_ms(project, *args):
    """Return the duration of the command with `args`, in milliseconds."""
    started = time.monotonic()
    project.run_cli(*args).check_returncode()
    return 1000 * (time.monotonic() - started)


async def store_entries(project, entries):
    """Store `entries` in epochs of `MESSAGES_PER_EPOCH`, as in a real run: resuming loads the whole last epoch."""
    driver = await project.open_engine()
    await driver.run_turn("Long")
    conversation = driver.session.lead.conversation
    with driver.engine.store.transaction():
        for n, entry in enumerate(entries):
            if n % MESSAGES_PER_EPOCH == 0:
                conversation.start_epoch("summary", ())
            conversation.append(entry)
    await driver.close()


def generate_messages(count):
    for n in range(count // 2):
        yield UserMessage(f"Question {n - count // 2}.")
        yield AssistantMessage((Text(REPLY_TEMPLATE.format(n)),))


def read_stdlib_sources():
    """Yield the text of standard library modules, as realistic source code."""
    return (path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")))


def repeat_to_length(text, size):
    return (text * (size // len(text) + 1))[:size]


def measure_page_up(screen):
    """Return the milliseconds from Page Up until the question before the topmost one is displayed."""
    topmost = max(int(number) for number in re.findall(r"Question -(\d+)", screen.dump_screen(delay_seconds=0.2)))
    return measure_response_ms(screen, "\x1b[5~", f"Question -{topmost + 1}.")


def measure_history(project, count):
    asyncio.run(store_entries(project, generate_messages(count)))
    with open_terminal(project, "--continue", size=TERMINAL_SIZE) as screen:
        resumed = 1000 * (screen.wait_for_text("Question -1.") - screen.started_at)
        screen.dump_screen(delay_seconds=2)
        scrolled = statistics.median(measure_page_up(screen) for _ in range(9))
        before, started = screen.bytes_written, time.monotonic()
        fcntl.ioctl(screen._fd, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 130, 0, 0))
        screen.process.send_signal(signal.SIGWINCH)
        while screen.bytes_written < before + 5000:
            time.sleep(0.001)
        resized = 1000 * (time.monotonic() - started)
        first = measure_response_ms(screen, "\x1b[1;5H", f"Question -{count // 2}.")
        return {"resume ms": resumed, "page ms": scrolled, "resize ms": resized, "to the first ms": first}


def measure_streaming(project, text):
    """Stream the last `STREAMED_CHARS` of `text` at a fixed rate, after the rest in one delta: only length varies."""
    head = [text[:-STREAMED_CHARS]]

    def prepend_head(event):
        if "text" in event.get("delta", ()) and head:
            event["delta"]["text"] = head.pop() + event["delta"]["text"]
        return event

    project.set_replies(
        Reply(text[-STREAMED_CHARS:], tokens_per_second=STREAMED_CHARS / 4 / STREAM_SECONDS, rewrite=prepend_head)
    )
    with open_idle_terminal(project) as screen:
        screen.send_keys("go\r")
        time.sleep(3)
        return measure_echo_latency(screen)


def measure_code_fence(project, scale):
    lines = (f"value_{n} = compute('{n}', limit={n})  # step {n}\n" for n in range(2000 * scale))
    return measure_streaming(project, "```python\n" + "".join(lines))


def measure_wide_table(project, scale):
    rows = ("".join(f"| cell **{y}** of column {x} " for x in range(10)) + "|\n" for y in range(400 * scale))
    return measure_streaming(project, "| name " * 10 + "|\n" + "|---" * 10 + "|\n" + "".join(rows))


def measure_readmes(project, scale):
    packages = (each.metadata for each in importlib.metadata.distributions())
    texts = sorted(
        each.get("Description", "") for each in packages if "markdown" in str(each.get("Description-Content-Type"))
    )
    return measure_streaming(project, repeat_to_length("\n\n".join(texts), STREAMED_CHARS * scale))


def measure_source_code(project, scale):
    return measure_streaming(
        project, "``````python\n" + repeat_to_length("".join(read_stdlib_sources()), STREAMED_CHARS * scale)
    )


def measure_minified_code(project, scale):
    return measure_streaming(
        project, "``````js\n" + repeat_to_length("".join(next(read_stdlib_sources()).split()), 200_000 * scale)
    )


def measure_long_paragraph(project, scale):
    return measure_streaming(
        project, repeat_to_length("One **long** paragraph, with `code` and never a line break. ", 200_000 * scale)
    )


def measure_chinese_text(project, scale):
    line = "- **限流：**每个用户每分钟最多六十次请求 👍🏽，超过以后返回 `429`，并且记录到日志里 ⚠️。👨‍👩‍👧" * 3
    return measure_streaming(project, repeat_to_length(f"{line}\n", STREAMED_CHARS * scale))


def measure_nested_lists(project, scale):
    levels = "".join(f"{'  ' * depth}- level {depth} has *some* words\n" for depth in range(60))
    return measure_streaming(project, repeat_to_length(levels, STREAMED_CHARS * scale))


def measure_large_output(project, scale):
    """Measure a history of tool results at the maximum stored size, followed by one much larger message."""

    def generate_entries():
        yield UserMessage("Read it all.")
        for n, text in enumerate(read_stdlib_sources()):
            yield AssistantMessage((ToolCall(f"call_{n}", "bash", {"command": f"cat {n}.py"}),))
            yield ToolResult(f"call_{n}", "bash", text[:30_000])
        yield UserMessage(
            repeat_to_length("".join(read_stdlib_sources()), 1_000_000 * scale) + "\nThe end.", display_text="A label."
        )

    asyncio.run(store_entries(project, generate_entries()))
    with open_idle_terminal(project, "--continue") as screen:
        return {
            "unfold ms": measure_response_ms(screen, "\x0f", "The end."),
            "fold ms": measure_response_ms(screen, "\x0f", "A label."),
        }


def measure_prompt_history(project, scale):
    paths = project.load_config().paths
    paths.create_directories()
    lines = (json.dumps(f"Prompt {n}. " + "Some words. " * 15) for n in range(1000 * scale))
    (paths.project / "history.jsonl").write_text("\n".join(lines))
    with open_idle_terminal(project) as screen:
        up, expected = (
            measure_response_ms(screen, "\x1b[A", f"Prompt {1000 * scale - 1}."),
            f"Prompt {1000 * scale - 900}.",
        )
        return {"up ms": up, "search ms": measure_response_ms(screen, f"\x12{expected}", f"▸ {expected}")}


def measure_teammates(project, scale):
    spawn = [Call("spawn_teammate", {"name": f"mate{n}", "role": "writer", "prompt": "Write."}) for n in range(8)]
    spawn.append(Call("send_message", {"to": "*", "content": "Start."}))
    first, long_reply = [Reply(calls=spawn)], "".join(REPLY_TEMPLATE.format(n) for n in range(100))

    def make_reply(request):
        if request.headers["x-harness-agent"] != "lead":
            return Reply(long_reply, tokens_per_second=100)
        return first.pop() if first else Reply("Started.")

    project.script = make_reply
    project.commit_all()
    with open_idle_terminal(project) as screen:
        measure_response_ms(screen, "go\r", "Started.")
        measure_response_ms(screen, "\x14", "╭ mate7")
        time.sleep(3)
        return measure_echo_latency(screen)


def measure_paste(project, scale):
    with open_idle_terminal(project) as screen:
        started = screen.send_keys("\x1b[200~")
        for _ in range(1000 * scale):
            screen.send_keys(("x" * 49 + "\r") * 20)
        key = measure_response_ms(screen, "\x1b[201~!", "lines]!")
        display_ms, typing = 1000 * (screen.wait_for_text("[pasted #1") - started), measure_echo_latency(screen, 30)
        return {
            "shown ms": display_ms,
            "next key ms": key,
            **typing,
            "after Enter ms": measure_response_ms(screen, "\rnext", "› next"),
        }


def measure_file_mention(project, scale):
    for n in range(0, 100_000 * scale, 50):
        first = project.write_file(f"src/{n // 2000}/{n // 50}/file{n}.py", "")
        for other in range(n + 1, n + 50):
            os.link(first, first.with_name(f"file{other}.py"))
    with open_idle_terminal(project) as screen:
        first = measure_response_ms(screen, "@", "▸ @src/")
        listing = measure_echo_latency(screen, 30)["worst ms"]
        while "listing files" in screen.dump_screen(delay_seconds=0.2):
            pass
        measure_response_ms(screen, "\x15@file9999.", "@src/4/199/file9999.py")
        key = measure_response_ms(screen, "\x7f9.", "▸ @src/49/1999/file99999.py")
        return {
            "first names ms": first,
            "worst while listing ms": listing,
            "next key ms": key,
            **measure_echo_latency(screen, 30),
        }


def measure_approval_dialog(project, scale):
    content = "".join(f"value_{n} = compute('{n}')\n" for n in range(5000 * scale))
    project.set_replies(call_tool("write_file", path="large.py", content=content))
    with open_idle_terminal(project, mode="ask") as screen:
        measure_response_ms(screen, "go\rx", "needs you (ctrl+y)")
        started = screen.send_keys("\x19")
        return {
            "dialog ms": 1000 * (screen.wait_for_text("Permission") - started),
            "diff ms": 1000 * (screen.wait_for_text("value_1 =") - started),
            "end ms": measure_response_ms(screen, "\x1b[F", f"value_{5000 * scale - 1} "),
        }


def measure_review_screen(project, line_count, file_count):
    """Measure `/diff`, git included, on a patch of about `line_count` lines of real source in `file_count` files."""
    source_lines = cycle(line for text in read_stdlib_sources() for line in text.splitlines() if line.strip())
    for n in range(file_count):
        lines = [
            f"{line[:30]} #{index}"
            for index, line in enumerate(islice(source_lines, line_count * 4 // 5 // file_count))
        ]
        project.write_file(f"src/{n // 50:02}/file{n:04}.py", "\n".join(lines) + "\n")
    project.commit_all()
    project.set_replies(
        call_tool("bash", command=r"sed -i '1~4s/$/ changed/' src/*/*.py && mkdir z && echo the_end > z/z.py")
    )
    with open_idle_terminal(project) as screen:
        measure_response_ms(screen, "go\r", "Done.")
        screen.send_keys("/diff")
        screen.dump_screen(delay_seconds=3)
        metrics = {"open ms": measure_response_ms(screen, "\r", "#0 changed")}
        screen.dump_screen(delay_seconds=1)
        return metrics | {
            "end ms": measure_response_ms(screen, "G", "the_end"),
            "search ms": measure_response_ms(screen, "/the_end", "1 match"),
        }


def measure_slow_connection(project, scale):
    """Measure, over a slow connection, an approval dialog after a reply streamed at 100 tokens per second."""
    asyncio.run(store_entries(project, generate_messages(100)))
    change, reply = Call("write_file", {"path": "a.py", "content": REPLY_TEMPLATE * 4}), REPLY_TEMPLATE * 20
    project.set_replies(Reply(reply, [change], tokens_per_second=100))
    with open_terminal(project, "--continue", "--permission-mode", "ask", size=TERMINAL_SIZE, rate=10_000) as screen:
        metrics = {"start ms": 1000 * (screen.wait_for_text("Question -1.", 60) - screen.started_at)}
        screen.dump_screen(delay_seconds=8)
        sent, before = screen.send_keys("go\r"), screen.bytes_written
        delay_seconds = (
            screen.wait_for_text("allow once", 90) - sent - len(reply + json.dumps(REPLY_TEMPLATE * 4)) / 4 / 100
        )
        return metrics | {"approval late ms": 1000 * delay_seconds, "KB": (screen.bytes_written - before) / 1000}


def measure_session_list(project, scale):
    with closing(session_store.open_store(project.load_config().paths)) as database, database.transaction():
        for n in range(1000 * scale):
            session_store.rename_session(database, id_ := session_store.create_session(database).id, f"Topic {n}.")
            lead = database.insert("INSERT INTO agents (session, name) VALUES (?, ?)", id_, session_store.LEAD)
            conversation = Conversation(database, lead, session_store.LEAD, "", lambda event: None)
            for turn in range(20):
                conversation.append(UserMessage(f"Question word{n}x{turn}"))
                conversation.append(AssistantMessage((Text(REPLY_TEMPLATE.format(turn) * 10),)))
    with open_idle_terminal(project) as screen:
        metrics = {
            "picker ms": measure_response_ms(screen, "/resume\r", f"Topic {1000 * scale - 1}."),
            "search ms": measure_response_ms(screen, "word7x19", "Topic 7."),
        }
    metrics["sessions ms"] = measure_command_ms(project, "sessions")
    return metrics | {
        f"{verb} ms": measure_command_ms(project, "sessions", verb, id_) for verb in ("export", "fork", "delete")
    }


SCENARIOS = {  # name template -> (size in the name at scale 1, benchmark function)
    "100 messages": (0, lambda project, scale: measure_history(project, 100)),
    "{} messages": (10_000, lambda project, scale: measure_history(project, 10_000 * scale)),
    "{} conversations": (1000, measure_session_list),
    "{}-line fence": (2000, measure_code_fence),
    "{}-row wide table": (400, measure_wide_table),
    "{} KB of real READMEs": (100, measure_readmes),
    "{} KB of real source": (100, measure_source_code),
    "{} KB minified": (200, measure_minified_code),
    "{} KB paragraph": (200, measure_long_paragraph),
    "{} k of Chinese and emoji": (100, measure_chinese_text),
    "{} KB of deep lists": (100, measure_nested_lists),
    "{} MB of unfolded output": (1, measure_large_output),
    "{} prompts": (1000, measure_prompt_history),
    "eight teammates": (0, measure_teammates),
    "{} MB paste": (1, measure_paste),
    "@ in {} files": (100_000, measure_file_mention),
    "{}-line diff": (5000, measure_approval_dialog),
    "{}-line review of one file": (10_000, lambda project, scale: measure_review_screen(project, 10_000 * scale, 1)),
    "review of {} files": (200, lambda project, scale: measure_review_screen(project, 10_000 * scale, 200 * scale)),
    "a link of 10 KB/s": (0, measure_slow_connection),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("only", nargs="*", help="a word of a scenario's name")
    args = parser.parse_args()
    for label, (size, scenario) in SCENARIOS.items():
        name = label.format(f"{size * args.scale:,}")
        if not args.only or any(word in name for word in args.only):
            with create_temp_project() as project:
                metrics = scenario(project, args.scale)
            print(f"{name:<28}" + "".join(f"  {label} {value:.1f}" for label, value in metrics.items()), flush=True)


if __name__ == "__main__":
    main()
