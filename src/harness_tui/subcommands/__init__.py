"""`harness-tui NAME ...`: one module per subcommand."""

SUBCOMMANDS = {
    "doctor": "check provider, model, git, sandbox, settings and MCP servers",
    "live-test": "run a short, billed test suite against your model provider",
    "tasks": "list, add, review or commit this project's tasks",
    "sessions": "list, export or delete this project's conversations",
    "rescue": "list, restore or delete task work that has not landed",
    "ps": "list the live sessions of all projects",
    "attach": "show a live session in this terminal",
    "send": "send a message to a live session",
    "stop": "stop a live session",
    "preloader": "show or stop the process that makes launches fast",
    "cluster": "run the team's builds and tests on other machines",
    "acp": "serve an editor over the Agent Client Protocol",
}
"""Each is a module of `harness_tui.subcommands` with a `main(arguments) -> int`."""

FLAG_COMMANDS = ("demo", "help", "version")
"""As the only argument, each acts as the flag of that name."""
