"""The options of a conversation: their syntax, and their conversion to `Flags`."""
