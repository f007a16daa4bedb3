"""A `Host` that passes every argument, result, error and streamed item through pickle, as a remote one would."""

import asyncio
import contextvars
import dataclasses
import enum
import io
import pickle
import types
from pathlib import PurePath

from msgspec import Struct

is_inside_host = contextvars.ContextVar("is_inside_host", default=False)

_DATA_TYPES = (PurePath, enum.Enum, BaseException, range, tuple)


class _DataPickler(pickle.Pickler):
    """Rejects all but frozen data. It is not called for instances of the built-in scalars and containers."""

    def reducer_override(self, value):
        is_frozen = (isinstance(value, Struct) and value.__struct_config__.frozen) or (
            dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen
        )
        if not (is_frozen or isinstance(value, (*_DATA_TYPES, type, types.BuiltinFunctionType))):
            raise AssertionError(f"{value!r} is not frozen data, so it cannot be sent to or from a host.")
        if isinstance(value, BaseException):  # importing `distributed` registers a reducer that adds tracebacks
            return value.__reduce__()
        return NotImplemented


def copy_through_pickle(value):
    _DataPickler(buffer := io.BytesIO()).dump(value)
    return pickle.loads(buffer.getvalue())


class SerializingHost:
    is_local = False

    def __init__(self, host):
        self.calls = []  # such as "files.read_page"
        for field in dataclasses.fields(host):
            setattr(self, field.name, _SerializingOperations(field.name, getattr(host, field.name), self.calls))


class _SerializingOperations:
    def __init__(self, group_name, operations, calls):
        self._group_name = group_name
        self._operations = operations
        self._calls = calls

    def __getattr__(self, name):
        async def call_operation(*args, listener=None, **kwargs):
            self._calls.append(f"{self._group_name}.{name}")
            args, kwargs = copy_through_pickle((args, kwargs))
            if listener:
                context = contextvars.copy_context()
                kwargs["listener"] = lambda item: context.copy().run(listener, copy_through_pickle(item))
            await asyncio.sleep(0)  # a remote call always suspends
            token = is_inside_host.set(True)
            try:
                result = await getattr(self._operations, name)(*args, **kwargs)
            except Exception as error:
                raise copy_through_pickle(error) from error
            finally:
                is_inside_host.reset(token)
            return copy_through_pickle(result)

        return call_operation
