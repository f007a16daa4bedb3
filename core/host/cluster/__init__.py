"""The `Host` for a worker of a Dask cluster. Nothing here is imported unless `cluster.address` is set."""
