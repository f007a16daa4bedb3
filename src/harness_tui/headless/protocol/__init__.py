"""`--input-format stream-json`: the two-way protocol through which `claude-agent-sdk` drives a conversation."""
