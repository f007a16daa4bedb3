"""The client process, the session process, the preloader, and the sockets between them.

The client runs at every start, so the modules that it imports load nothing that Python has not already loaded, apart
from small extension modules. That rules out `typing`, `pathlib`, `socket`, `signal` and `contextlib`.
"""
