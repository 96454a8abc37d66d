"""Confluent framing: a zero byte, the id of a schema in a Schema Registry, then plain Avro."""

import logging
import re
import struct
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, get_args

from headrace.errors import ConfigurationError, SerializationError, UnavailableError
from headrace.kafka.sender import Abandoned
from headrace.kafka.topics import Topics
from headrace.settings import Settings
from headrace_schemas import wire
from headrace_schemas.commands import Report, RunCommand, SettleToken, Start
from headrace_schemas.common import Record
from headrace_schemas.derive import NAMESPACE, schema_text
from headrace_schemas.outputs import StatusRecord, StepRecord

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema

log = logging.getLogger(__name__)
T = TypeVar("T")

FRAMEABLE: tuple[type[Record], ...] = (
    *get_args(Start | RunCommand | SettleToken | Report),
    StatusRecord,
    StepRecord,
)
"""What other programs write or read in this framing."""
RETRY_SECONDS = 0.5
_SECONDS_BETWEEN_WARNINGS = 30
_PREFIX = struct.Struct(">bi")
# Callers do the retrying, because the client's own cannot be interrupted.
_TUNING = {"timeout": 3, "max.retries": 0}
_NO_SUCH_THING = range(40400, 40500)  # The registry's own codes. A bare 404 means a wrong URL.
_FORBIDDEN = 403
_TRY_AGAIN = (408, 429)


def is_framed(data: bytes | None) -> TypeGuard[bytes]:
    return data is not None and len(data) >= _PREFIX.size and data[0] == 0


def subject_of(topics: Topics, record: type[Record]) -> str:
    """Confluent's topic name strategy or, as the inbox has many types, topic and record name."""
    if record in (StatusRecord, StepRecord):
        return f"{topics.status if record is StatusRecord else topics.steps}-value"
    return f"{topics.commands}-{NAMESPACE}.{record.__name__}"


def open_registry(settings: Settings) -> "Registry | None":
    url = settings.schema_registry_url
    return Registry(url, settings.schema_registry) if url else None


def require_registry(settings: Settings, purpose: str) -> "Registry":
    if (registry := open_registry(settings)) is None:
        raise ConfigurationError(
            f"{purpose} needs a Schema Registry: set HEADRACE_SCHEMA_REGISTRY_URL."
        )
    return registry


class _Refused(Exception):
    """The registry is there, and says no."""

    def __init__(self, status: int, code: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message[:200]!r}")
        self.not_found, self.forbidden = code in _NO_SUCH_THING, status == _FORBIDDEN


class Registry:
    """Any thread may use it. It asks about each schema once."""

    def __init__(self, url: str, properties: dict[str, Any]) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        # The HTTP library would log each request's URL, with any password in it.
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        self._where = f"Schema Registry at {re.sub(r'[^/,]*@', '', url)}"
        self._writers: dict[int, wire.WriterSchema | str] = {}
        """By id: the schema, or why it is of no use."""
        self._quiet_until = 0.0
        try:
            if not re.match("https?://", url):
                raise ValueError("the URL must begin with http:// or https://")
            self._client = SchemaRegistryClient({**_TUNING, **properties, "url": url})
        except (ValueError, TypeError, OSError) as error:
            raise ConfigurationError(
                f"Bad Schema Registry setting: {error}. Check HEADRACE_SCHEMA_REGISTRY_URL and "
                "the [schema_registry] table of headrace.toml."
            ) from None

    def knows(self, framed: bytes) -> bool:
        """Whether `unframe` can do without a request."""
        schema_id = _PREFIX.unpack_from(framed)[1]
        return schema_id in self._writers or schema_id < 0

    def unframe(self, framed: bytes) -> bytes:
        """The same record in single-object encoding.

        Raises `UnavailableError` in an outage, `ConfigurationError` if the registry does not
        give out the schema, and `SerializationError` if the schema or the record is of no use.
        """
        schema_id = _PREFIX.unpack_from(framed)[1]
        if schema_id < 0:
            raise SerializationError("The record has no valid schema id.")
        if (writer := self._writers.get(schema_id)) is None:
            writer = self._writers[schema_id] = self._fetch(schema_id)
        try:
            if isinstance(writer, str):
                raise wire.WireError(writer)
            return writer.upgrade(framed[_PREFIX.size :])
        except wire.WireError as error:
            raise SerializationError(f"A record with schema {schema_id}: {error}.") from None

    def command(self, framed: bytes, give_up: Callable[[], bool]) -> bytes:
        """For the inbox: waits out an outage, and leaves what it cannot read for the decider."""
        try:
            return self._patiently(lambda: self.unframe(framed), give_up)
        except (ConfigurationError, SerializationError) as error:
            log.warning("A command in Confluent framing will be rejected. %s", error)
            return framed

    def register(self, subject: str, record: type[Record]) -> int:
        """Returns the schema's id. One that is there already needs no right to write."""
        from confluent_kafka.schema_registry import Schema

        schema = Schema(schema_text(record), "AVRO")
        try:
            try:
                schema_id = self._ask(self._client.lookup_schema, subject, schema).schema_id
            except _Refused:
                schema_id = self._ask(self._client.register_schema, subject, schema)
        except _Refused as refusal:
            raise ConfigurationError(
                f"The {self._where} refused the schema for {subject} ({refusal}). "
                "Check the URL, the credentials and the subject's compatibility level."
            ) from None
        assert schema_id is not None
        return schema_id

    def encoder(
        self, topics: Topics, records: Iterable[type[Record]], stopping: threading.Event
    ) -> Callable[[Record], bytes]:
        """Registers the types, waiting out an outage. The encoder never needs the registry."""

        def prefix(record: type[Record]) -> bytes:
            subject = subject_of(topics, record)
            schema_id = self._patiently(lambda: self.register(subject, record), stopping.is_set)
            return _PREFIX.pack(0, schema_id)

        prefixes = {record: prefix(record) for record in records}
        return lambda record: prefixes[type(record)] + wire.encode(record)[wire.HEADER_BYTES :]

    def warn(self, outage: UnavailableError) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("%s Still trying.", outage)

    def _patiently(self, call: Callable[[], T], give_up: Callable[[], bool]) -> T:
        while not give_up():
            try:
                return call()
            except UnavailableError as error:
                self.warn(error)
                time.sleep(RETRY_SECONDS)
        raise Abandoned("Stopped while waiting for the Schema Registry.")

    def _fetch(self, schema_id: int) -> wire.WriterSchema | str:
        try:
            schema = self._ask(self._client.get_schema, schema_id)
            if schema.schema_type not in (None, "AVRO"):
                return f"its type is {schema.schema_type!r}, not Avro"
            return wire.WriterSchema(schema.schema_str or "", self._references(schema))
        except wire.WireError as error:
            return str(error)
        except _Refused as refusal:
            if refusal.not_found or refusal.forbidden:
                raise ConfigurationError(
                    f"The {self._where} does not give out schema {schema_id} ({refusal}). "
                    "Set HEADRACE_SCHEMA_REGISTRY_URL to the registry that the writer uses."
                ) from None
            # A wrong URL or password is no fault of the record, which must wait for the remedy.
            raise self._unavailable(refusal) from None

    def _references(self, schema: "Schema") -> list[str]:
        texts: list[str] = []
        for each in schema.references or ():
            named = self._ask(self._client.get_version, each.subject, each.version, True).schema
            texts += [*self._references(named), named.schema_str or ""]
        return list(dict.fromkeys(texts))

    def _ask(self, request: Callable[..., T], *arguments: object) -> T:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            return request(*arguments)
        except SchemaRegistryError as error:
            status = error.http_status_code
            refusal = _Refused(status, error.error_code, str(error.error_message))
            if status >= 500 or status in _TRY_AGAIN:
                raise self._unavailable(refusal) from None
            raise refusal from None
        except Exception as error:  # The client lets those of HTTP, OAuth and JSON through.
            raise self._unavailable(error) from None

    def _unavailable(self, cause: Exception) -> UnavailableError:
        return UnavailableError(
            f"Cannot use the {self._where} ({str(cause) or type(cause).__name__}). "
            "Check HEADRACE_SCHEMA_REGISTRY_URL and the credentials."
        )
