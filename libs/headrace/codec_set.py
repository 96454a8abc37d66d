"""The codecs and keys that a process has, by the names that payloads give them."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from headrace.codecs import AesGcmCodec, GzipCodec, HmacCodec, PayloadCodec
from headrace.errors import (
    CodecUnavailableError,
    ConfigurationError,
    CryptoError,
    MissingKeyError,
)
from headrace.keys import KEY_ID, KeyProvider, StaticKeys
from headrace.limits import shown
from headrace.settings import Settings
from headrace_schemas.common import Layer

BLOB, GZIP, HMAC, AES_GCM, NONE = "blob", "gzip", "hmac", "aes-gcm", "none"
KeyedCodec = Callable[[bytes], PayloadCodec]
_BUILT_IN: dict[str, PayloadCodec | KeyedCodec] = {
    GZIP: GzipCodec(),
    AES_GCM: AesGcmCodec,
    HMAC: HmacCodec,
}


class Link(NamedTuple):
    """One step of a chain: `aes-gcm`, or `aes-gcm:pii` for the keys of that family."""

    codec: str
    family: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        codec, _, family = text.partition(":")
        return cls(codec, family)


class CodecSet:
    """A custom codec is an object, or a class that takes a key. One that takes a key seals."""

    def __init__(
        self,
        custom: Mapping[str, PayloadCodec | KeyedCodec] | None = None,
        keys: KeyProvider | None = None,
    ) -> None:
        self._kinds = {**_BUILT_IN, **(custom or {})}
        self._keys = keys or StaticKeys("")
        self._made: dict[tuple[str, str], tuple[Layer, PayloadCodec]] = {}
        self._last_key: dict[str, str] = {}
        self.keyed = {name for name, kind in self._kinds.items() if not _is_codec(kind)}
        self.sealing = self.keyed | {
            name for name, kind in self._kinds.items() if getattr(kind, "seals", False)
        }

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        custom = {name: _imported(each) for name, each in settings.custom_codecs.items()}
        for name, kind in custom.items():
            if name in (BLOB, NONE) or not KEY_ID.fullmatch(name):
                raise ConfigurationError(f"{shown(name)} cannot be the name of a codec.")
            if not (_is_codec(kind) or callable(kind)):
                raise ConfigurationError(f"The codec {name} needs encode() and decode().")
        text = settings.keys.get_secret_value() if settings.keys else ""
        if text and settings.key_provider is not None:
            raise ConfigurationError("Set HEADRACE_KEYS or HEADRACE_KEY_PROVIDER, not both.")
        keys = (
            StaticKeys(text) if settings.key_provider is None else _imported(settings.key_provider)
        )
        if isinstance(keys, type) or not isinstance(keys, KeyProvider):
            raise ConfigurationError("A key provider is an object with current() and get().")
        codecs = cls(custom, keys)
        used = {link.codec for link in codecs.chain(settings.codecs)}
        has_keys = bool(text) or settings.key_provider is not None
        if has_keys and not used & codecs.keyed and NONE not in settings.codecs:
            raise ConfigurationError(
                "Keys are set, but no codec uses them, so nothing would be sealed. Set "
                "HEADRACE_CODECS=aes-gcm, or =none if the keys are only for reading or for "
                "named codecs."
            )
        if isinstance(keys, StaticKeys) and used & codecs.keyed == {AES_GCM}:
            for key_id in keys.keys:
                try:
                    codecs.find(AES_GCM, key_id)
                except CryptoError as error:
                    raise ConfigurationError(f"HEADRACE_KEYS is not usable: {error}") from None
        return codecs

    def chain(self, names: tuple[str, ...]) -> tuple[Link, ...]:
        links = tuple(Link.parse(each) for each in dict.fromkeys(names) if each != NONE)
        for codec, family in links:
            if codec not in self._kinds or (family and codec not in self.keyed):
                raise ConfigurationError(
                    f"There is no codec {shown(f'{codec}:{family}' if family else codec)}. Use "
                    f"{', '.join(self._kinds)}, or add it to HEADRACE_CUSTOM_CODECS."
                )
        return links

    def for_sealing(self, link: Link) -> tuple[Layer, PayloadCodec]:
        key_id = self._current_key(link) if link.codec in self.keyed else ""
        return self._made.get((link.codec, key_id)) or self._make(link.codec, key_id)

    def find(self, codec: str, key_id: str) -> PayloadCodec:
        return (self._made.get((codec, key_id)) or self._make(codec, key_id))[1]

    def _current_key(self, link: Link) -> str:
        try:
            key_id = self._keys.current(link.family)
        except Exception:  # The key that sealed a moment ago will do until the provider is back.
            key_id = self._last_key.get(link.family)
        if not key_id:
            family = f" whose id begins with {link.family}-" if link.family else ""
            raise MissingKeyError(f"{link.codec} needs a key{family}: add one to HEADRACE_KEYS.")
        self._last_key[link.family] = key_id
        return key_id

    def _make(self, name: str, key_id: str) -> tuple[Layer, PayloadCodec]:
        kind: Any = self._kinds.get(name)
        if kind is None:
            raise CodecUnavailableError(
                f"The payload needs the codec {shown(name)}: add it to HEADRACE_CUSTOM_CODECS."
            )
        if name not in self.keyed:
            return self._made.setdefault((name, ""), (Layer(name), kind))
        try:
            key = self._keys.get(key_id)
            codec = None if key is None else kind(key)
        except Exception as error:
            cause = error if isinstance(error, CryptoError) else type(error).__name__
            raise MissingKeyError(f"The key {shown(key_id)} cannot be used: {cause}") from None
        if codec is None:
            raise MissingKeyError(f"The key {shown(key_id)} is missing: add it to HEADRACE_KEYS.")
        return self._made.setdefault((name, key_id), (Layer(name, key_id), codec))


def _is_codec(kind: object) -> bool:
    return not isinstance(kind, type | str) and isinstance(kind, PayloadCodec)


def _imported(target: Any) -> Any:
    if not isinstance(target, str):
        return target
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot import {target!r} ({error}). Write module:attribute, and install the "
            "module or put its folder on PYTHONPATH."
        ) from None
