"""The service that a lease holds on a worker: a `LocalHost` on a mirror of the project."""
