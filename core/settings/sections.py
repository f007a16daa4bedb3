"""Settings of context and budgets."""

from typing import Annotated, Literal

from msgspec import Meta, field

from harness_tui.core.settings.section import NonNegativeFloat, PositiveInt, Section

CharacterLimit = Annotated[int, Meta(ge=2000)]


class ContextSettings(Section, frozen=True):
    result_limit: CharacterLimit = 24_000
    """Characters of one tool result that a model gets; the rest is in a file."""
    round_limit: CharacterLimit = 120_000
    """The same, for all the results of one round."""
    clear_old_results: bool = True
    """Clear old results and fold old rounds when that saves money."""
    keep_results: PositiveInt = 10
    """The newest results, which are never cleared."""
    clear_batch: PositiveInt = 20_000
    """The fewest tokens that are worth a cache reset. A cached prompt is not cleared below four times this."""
    summarise_at: Annotated[float, Meta(ge=0.3, le=0.95)] = 0.8
    """The share of the window at which a summary is written."""


class BudgetSettings(Section, frozen=True):
    run: NonNegativeFloat | None = None
    """US dollars for one launch of the app; `--max-budget-usd` beats it."""
    teammate: NonNegativeFloat | None = None
    """US dollars for each teammate, with its subagents."""
    task: NonNegativeFloat | None = None
    """US dollars for each task on the board."""


class MemorySettings(Section, frozen=True):
    extract: bool = True
    """Let the small model save lasting facts from what you type, and merge duplicates, in the background."""

    recall: Annotated[int, Meta(ge=0, le=20)] = 5
    """The most memories that go with one message."""


class ShellSettings(Section, frozen=True):
    timeout: NonNegativeFloat = 120
    """Seconds after which a command is stopped, unless the agent gives its own limit. 0 is no limit."""

    log_limit_mb: NonNegativeFloat = 100
    """The most output that is kept on disk for one command or job. Past it, the middle is dropped."""


class JobSettings(Section, frozen=True):
    headless_wait: NonNegativeFloat = 600
    """Seconds that a headless run waits for background jobs once every agent is idle."""

    max_running: PositiveInt = 64
    """The most background jobs that may run at once."""


class TeamSettings(Section, frozen=True):
    max_size: PositiveInt = 32
    """The most teammates that a conversation has at once."""
    model: str = ""
    """The model of a teammate that is spawned without one. Empty: the lead's."""
    nudges: Annotated[int, Meta(ge=0)] = 3
    """How often a teammate that stops with its task unfinished is told to go on, before it counts as stalled."""
    attempt_grace_minutes: NonNegativeFloat = 10
    """Once an attempt at a best-of-N task has passed, the others get as long as it took, and at least this long."""
    keep_cache_warm: bool = True
    """Refresh the lead's prompt cache while it waits for other agents, for at most the price of one cache miss."""


class SessionSettings(Section, frozen=True):
    on_hangup: Literal["stop", "detach"] = "stop"
    """What a session does when its terminal closes."""
    idle_timeout_minutes: NonNegativeFloat = 60
    """How long a detached session with no work, request, job or schedule stays. 0 is no limit."""
    max_quota_wait_minutes: NonNegativeFloat = 360
    """How long a headless run waits for a rate limit whose reset time the server names. 0 never waits."""
    preload: bool = True
    """On Linux, leave a preloader, from which later launches start faster."""


class UiSettings(Section, frozen=True):
    theme: Literal["auto", "dark", "light", "ember", "contrast"] = "auto"
    """`auto` is `light` where the terminal reports a light background in COLORFGBG, else `dark`."""
    keys: dict[str, str] = field(default_factory=dict)
    """A key for a command, such as `grid: f2`, in place of its own. `none` leaves it without one."""
    bell: bool = True
    """Ring and notify when something needs you, and when a turn ends while the window is not in front."""
    mouse: bool = True
    """Take the mouse for scrolling, clicks and selection. When off, the terminal's own selection works."""
    smooth_scroll: bool = False
    """Follow a streaming reply row by row. The default moves a few rows at once, which repaints far less."""


class WorktreeSettings(Section, frozen=True):
    setup: str = ""
    """A command that runs once in each new worktree, before its task starts."""
    copy: tuple[str, ...] = ()
    """Ignored files and directories to copy into each new worktree, as .gitignore patterns. They never land."""
    timeout: PositiveInt = 1800
    """Seconds that the setup command or a task's check may take."""


class MergeSettings(Section, frozen=True):
    check: str = ""
    """A command that every task must pass, beside its own check."""
    max_parallel_checks: PositiveInt | None = None
    """The most checks that run at once. None: the number of usable CPUs, from 2 to 8."""
    regenerate: dict[str, str] = field(default_factory=dict)
    """By path pattern, the command that regenerates a file after a conflict. An empty one disables a default."""
    review: str = "none"
    """Who approves a task after its checks: `none`, `lead`, `user`, or the name of an agent file."""
    test_paths: tuple[str, ...] = ("$defaults",)
    """Files whose change makes the check run on their earlier versions too. `$defaults` stands for the usual ones."""


class ClusterSettings(Section, frozen=True):
    address: str = ""
    """The scheduler, as `HOST:PORT`. With it, teammates' tasks and the checks run on the cluster's workers."""
    local_slots: Annotated[int, Meta(ge=0)] = 0
    """How many of them may run on this machine too."""
    cache_limit_mb: NonNegativeFloat = 20_000
    """A worker deletes a project's cache that is larger, once it has no task of that project."""
    worker_timeout: Annotated[float, Meta(ge=6)] = 6
    """Seconds without a heartbeat after which a worker counts as lost. The scheduler's value applies."""


class CheckpointSettings(Section, frozen=True):
    keep: PositiveInt = 100
    """How many turns' changes can be rewound, over all conversations of a project."""
    disk_limit_mb: NonNegativeFloat = 500
    """Past this much of earlier versions, the oldest checkpoints go."""
    file_limit_mb: NonNegativeFloat = 50
    """A larger file is in no checkpoint."""
