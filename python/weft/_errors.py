"""Weft's errors. Each is also the built-in exception that fits it."""

from typing import Any, ClassVar


class Error(Exception):
    """Any failure of Weft. The message names the operation, the peer and the cause."""

    code: ClassVar[str] = "UNKNOWN"
    """The status code of the contract, such as "UNAVAILABLE"."""

    results: list[Any] | None = None
    """From a group's operation on every peer: each rank's result or error."""


class InvalidArgumentError(Error, ValueError):
    """A malformed key, address or option, or sizes that differ."""

    code = "INVALID_ARGUMENT"


class OutOfRangeError(Error, IndexError, ValueError):
    """A slice or a page lies outside its memory."""

    code = "OUT_OF_RANGE"


class EndOfDataError(Error, EOFError):
    """The peer has closed cleanly, and all that it sent is read."""

    code = "OUT_OF_RANGE"


class PermissionDeniedError(Error, PermissionError):
    """Missing rights, a stale or revoked key, or a rejected connection."""

    code = "PERMISSION_DENIED"


class UnavailableError(Error, ConnectionError):
    """The peer is lost, refuses or has closed, or a backend or a GPU does not work."""

    code = "UNAVAILABLE"


class DeadlineExceededError(Error, TimeoutError):
    """A timeout has passed, and the operation was cancelled."""

    code = "DEADLINE_EXCEEDED"


class CancelledError(Error):
    """The operation was cancelled, or what it ran on was closed. It cancels no asyncio task."""

    code = "CANCELLED"


class AbortedError(Error):
    """A put that this waited behind has failed or was cancelled."""

    code = "ABORTED"


class FailedPreconditionError(Error, RuntimeError):
    """The object is closed, belongs to another endpoint, or was inherited across a fork."""

    code = "FAILED_PRECONDITION"


class ResourceExhaustedError(Error, OSError):
    """A stated limit, locked memory or descriptors, or a buffer too small for a message."""

    code = "RESOURCE_EXHAUSTED"


class AlreadyExistsError(Error):
    """Another member of the group has this rank."""

    code = "ALREADY_EXISTS"


class DataLossError(Error):
    """An atomic's rail failed, and it may or may not have happened."""

    code = "DATA_LOSS"


class UnimplementedError(Error, NotImplementedError):
    """This backend cannot do that."""

    code = "UNIMPLEMENTED"


_ALL = [Error, *Error.__subclasses__()]
BY_CODE = {error.code: error for error in _ALL if error is not EndOfDataError}

for _error in _ALL:
    _error.__module__ = "weft"  # As tracebacks show it.
