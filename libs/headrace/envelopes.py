"""A payload that stays in its envelope, as JSON."""

from typing import Any

import msgspec

from headrace.errors import SerializationError
from headrace_schemas.common import Layer, Payload

SEALED = "$sealed"
"""The only key of the object that stands for such a payload, where a value would be."""


class JsonLayer(msgspec.Struct, forbid_unknown_fields=True):
    codec: str
    key_id: str = ""


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """A payload with its codecs applied. `data` is in base64."""

    data: bytes
    layers: tuple[JsonLayer, ...]

    def payload(self) -> Payload:
        return Payload(self.data, tuple(Layer(each.codec, each.key_id) for each in self.layers))


def wrap(payload: Payload) -> dict[str, Any]:
    layers = tuple(JsonLayer(each.codec, each.key_id) for each in payload.layers)
    return {SEALED: msgspec.json.decode(msgspec.json.encode(Envelope(payload.data, layers)))}


def looks_wrapped(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {SEALED}


def unwrap(value: dict[str, Any]) -> Payload:
    try:
        return msgspec.convert(value[SEALED], Envelope).payload()
    except msgspec.ValidationError as error:
        raise SerializationError(f"Not a sealed payload: {error}.") from None
