"""Giving a JSON form to a type that has none: its own bytes, in base64."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar, get_origin

from pydantic_core import core_schema

T = TypeVar("T")


@dataclass(frozen=True)
class Serializer(Generic[T]):
    """`Annotated[Image, Serializer(Image.to_png, Image.from_png)]`, anywhere that a type can be."""

    dump: Callable[[T], bytes]
    load: Callable[[bytes], T]

    def __get_pydantic_core_schema__(self, source: Any, _: object) -> core_schema.CoreSchema:
        from_text = core_schema.no_info_after_validator_function(
            lambda text: self.load(base64.b64decode(text, validate=True)), core_schema.str_schema()
        )
        to_text = core_schema.plain_serializer_function_ser_schema(
            lambda value: base64.b64encode(self.dump(value)).decode(), when_used="json"
        )
        as_it_is = core_schema.is_instance_schema(get_origin(source) or source)
        return core_schema.json_or_python_schema(from_text, as_it_is, serialization=to_text)


Binary = Annotated[bytes, Serializer(bytes, bytes)]
"""Bytes that need not be text."""
