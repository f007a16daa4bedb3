"""The scheduling policy of the merge queue: a state machine without git, processes, SQL or a clock of its own."""
