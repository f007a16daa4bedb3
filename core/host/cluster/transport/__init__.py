"""Leases and calls on Dask. Only the modules named `dask_*` import it."""
