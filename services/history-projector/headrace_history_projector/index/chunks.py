"""The form of events inside a row: MessagePack, with field names, so that types can grow."""

import msgspec

from headrace.describing import Timed

"""An event, after the time at which it was decided."""

CHUNK_EVENTS = 250

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Timed]).decode
