"""The one path by which users' data enters and leaves an envelope."""

import traceback
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from headrace.errors import (
    ErrorInfo,
    Failure,
    PayloadTooLargeError,
    ReportedError,
    SerializationError,
)
from headrace.limits import MAX_ID_LENGTH, MAX_NOTE_BYTES, MAX_PAYLOAD_BYTES
from headrace.values import UNDECLARED, ValueType
from headrace_schemas.common import Error, Payload

T = TypeVar("T")
# JSON spends up to six bytes on a character, and a whole error must fit in MAX_NOTE_BYTES.
_MAX_MESSAGE_LENGTH = 2_000
_MAX_TRACEBACK_LENGTH = 6_000
_MAX_DETAILS_BYTES = 12_000


class Payloads:
    """A domain's envelope: what is applied to each payload, and how large one may be."""

    def __init__(self, max_bytes: int = MAX_PAYLOAD_BYTES) -> None:
        self.max_bytes = max_bytes

    def seal(self, data: bytes, max_bytes: int = 0) -> Payload:
        payload = Payload(data)
        self.check_size(len(payload.data), max_bytes)
        return payload

    def open(self, payload: Payload) -> bytes:
        if payload.layers:
            codec = payload.layers[-1].codec
            raise SerializationError(f"The payload needs the codec {codec!r}, which is not known.")
        return payload.data

    def check_size(self, size: int, max_bytes: int = 0) -> None:
        if size > (limit := max_bytes or self.max_bytes):
            raise PayloadTooLargeError(
                f"A payload of {size:,} bytes is over the limit of {limit:,}. "
                "Store the data elsewhere and pass a reference to it."
            )

    def encode(self, value: T, kind: ValueType[T] = UNDECLARED) -> Payload:
        return self.seal(kind.dump(value))

    def encode_note(self, value: Any) -> Payload:
        """For a small value that travels beside a payload: progress, state or a reason."""
        return self.seal(UNDECLARED.dump(value), MAX_NOTE_BYTES)

    def decode(self, payload: Payload, kind: ValueType[T] = UNDECLARED) -> T:
        return kind.load(self.open(payload))

    def encode_error(self, info: ErrorInfo) -> Error:
        """Never raises: what does not fit is cut."""
        fields = {"message": _printable(info.message[:_MAX_MESSAGE_LENGTH])}
        if info.traceback:
            fields["traceback"] = _printable(info.traceback[-_MAX_TRACEBACK_LENGTH:])
        if info.details is not None:
            fields["details"] = _fitting(info.details)
        return Error(_printable(info.type[:MAX_ID_LENGTH]), self.seal(to_json(fields)))

    def error(self, type: str, message: str) -> Error:
        return self.encode_error(ErrorInfo(type, message))

    def decode_error(self, error: Error) -> ErrorInfo:
        data = self.open(error.details)
        try:
            fields = from_json(data)
            message = str(fields["message"])
        except (ValueError, TypeError, KeyError):  # Workers in other languages write these too.
            return ErrorInfo(error.type, data.decode(errors="replace"))
        return ErrorInfo(error.type, message, fields.get("details"), fields.get("traceback"))


def describe_exception(error: BaseException) -> ErrorInfo:
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, Failure):
        return ErrorInfo(error.type, error.message, error.details, trace)
    details = error.error.details if isinstance(error, ReportedError) else None
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ raised)"
    return ErrorInfo(type(error).__name__, message, details, trace)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _fitting(details: Any) -> Any:
    try:
        data = UNDECLARED.dump(details)
    except SerializationError as error:
        return f"(left out: {error})"
    if len(data) > _MAX_DETAILS_BYTES:
        return f"(left out: {len(data):,} bytes is over the limit of {_MAX_DETAILS_BYTES:,})"
    return from_json(data)
