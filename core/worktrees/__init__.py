"""Task worktrees: their lifecycle, provisioning, pool and overlap warnings."""
