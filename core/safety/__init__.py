"""Rules, shell analysis, approvals, the sandbox and hooks."""
