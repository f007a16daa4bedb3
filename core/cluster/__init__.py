"""Runs teammates' tasks and the checks on a cluster: the engine's side here, and the workers' in `worker/`."""
