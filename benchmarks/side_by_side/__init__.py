"""Benchmarks that run identical scripted workloads on harness-tui and its peers."""
