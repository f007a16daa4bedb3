"""Best-of-N: several models attempt one task. No attempt lands; the task takes over the work of the chosen one."""
