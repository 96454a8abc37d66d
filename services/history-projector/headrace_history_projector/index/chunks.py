"""The form of events inside a row: MessagePack, with field names, so that types can grow."""

import msgspec

from headrace_schemas.events import Event

Timed = tuple[int, Event]
"""An event, after the time at which it was decided."""

CHUNK_EVENTS = 250

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Timed]).decode
