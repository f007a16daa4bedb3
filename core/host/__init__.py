"""The host: the machine that holds an agent's files and runs its commands."""
