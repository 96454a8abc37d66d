"""Payloads and errors as JSON to show: plain where that is possible and safe, or else sealed."""

import dataclasses
from typing import Any

import msgspec

from headrace.codec_set import GZIP
from headrace.envelopes import looks_wrapped, unwrap, wrap
from headrace.errors import ErrorInfo, PayloadUnavailableError, SerializationError
from headrace.limits import MAX_NOTE_BYTES
from headrace.payloads import Payloads
from headrace_schemas.common import Error, Payload

UNREADABLE = "$unreadable"
"""The only key of the object that stands in for a payload that cannot be shown."""
_SEALED_MESSAGE = "(sealed)"


def plain_value(payload: Payload | None, payloads: Payloads) -> Any:
    """Never raises: one bad payload must not hide the rest of a run."""
    if payload is None:
        return None
    try:
        value: Any = payloads.decode(payload)
    except PayloadUnavailableError:
        return wrap(payload)  # Whoever reads this may have the key.
    except SerializationError as error:
        return {UNREADABLE: str(error)}
    # A user's value of the same shape is wrapped too, so that neither is taken for the other.
    return wrap(Payload(msgspec.json.encode(value))) if looks_wrapped(value) else value


def plain_error(error: Error | None, payloads: Payloads) -> ErrorInfo | None:
    if error is None:
        return None
    try:
        info = payloads.decode_error(error)
    except PayloadUnavailableError:
        return _sealed_error(error)
    except SerializationError as problem:
        return ErrorInfo(error.type, str(problem))
    # A worker in another language may send a list of frames, say.
    return dataclasses.replace(info, traceback=str(info.traceback) if info.traceback else None)


def opened_value(value: Any, payloads: Payloads) -> Any:
    """A value or an error that its writer left sealed, opened if this process can."""
    try:
        if looks_wrapped(value):
            return payloads.decode(unwrap(value))
        if isinstance(value, ErrorInfo) and _is_sealed_error(vars(value)):
            return payloads.decode_error(Error(value.type, unwrap(value.details)))
    except SerializationError:
        pass
    return value


def _sealed_error(error: Error) -> ErrorInfo:
    return ErrorInfo(error.type, _SEALED_MESSAGE, wrap(error.details))


def _is_sealed_error(fields: dict[str, Any]) -> bool:
    return fields["message"] == _SEALED_MESSAGE and looks_wrapped(fields["details"])


def _stays_sealed(payload: Payload, payloads: Payloads) -> bool:
    """A topic gets plain JSON only where that gives nothing away, and still fits a record."""
    if any(layer.codec != GZIP for layer in payload.layers):
        return True
    try:
        return len(payloads.open(payload)) > payloads.max_bytes
    except SerializationError:
        return False


def published_error(error: Error | None, payloads: Payloads) -> ErrorInfo | None:
    if error is None:
        return None
    if not _stays_sealed(error.details, payloads):
        info = plain_error(error, payloads)
        if len(msgspec.json.encode(info)) <= MAX_NOTE_BYTES:
            return info
    return _sealed_error(error)


def published_note(payload: Payload | None, payloads: Payloads) -> Any:
    """As `published_value`, for one that shares its record with a payload of the full size."""
    value = published_value(payload, payloads)
    if payload is not None and len(msgspec.json.encode(value)) > MAX_NOTE_BYTES:
        return wrap(payload)
    return value


def published_value(payload: Payload | None, payloads: Payloads) -> Any:
    if payload is not None and _stays_sealed(payload, payloads):
        return wrap(payload)
    value = plain_value(payload, payloads)
    if payload is None or looks_wrapped(value) or (isinstance(value, dict) and UNREADABLE in value):
        return value
    try:
        return msgspec.Raw(msgspec.json.format(payloads.open(payload), indent=-1))
    except msgspec.DecodeError:  # NaN, which pydantic reads though it is not JSON.
        return wrap(payload)
