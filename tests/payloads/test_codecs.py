"""The codecs' layouts, the chain, and the settings that make one."""

import base64
import gzip
import hashlib
import hmac
import traceback

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import (
    ConfigurationError,
    CryptoError,
    ErrorInfo,
    MissingKeyError,
    PayloadTooLargeError,
    SerializationError,
    Settings,
)
from headrace.codecs import AesGcmCodec, GzipCodec, HmacCodec
from headrace.limits import MAX_NOTE_BYTES
from headrace.payloads import Payloads
from headrace_schemas.common import Layer, Payload

KEY, OTHER_KEY = bytes(range(32)), bytes(range(32, 64))
CODECS = [GzipCodec(), AesGcmCodec(KEY), HmacCodec(KEY)]


def keys(**by_id):
    return ",".join(f"{name}:{base64.b64encode(key).decode()}" for name, key in by_id.items())


def payloads(max_bytes=2**22, **given):
    return Payloads.from_settings(Settings.load(**given), max_bytes)


@settings(derandomize=True, max_examples=50)
@given(st.binary(max_size=300_000), st.sampled_from(CODECS))
def test_a_codec_decodes_what_it_encodes(data, codec):
    assert codec.decode(codec.encode(data)) == data


@pytest.mark.parametrize("size", [16, 24, 32])
def test_aes_gcm_is_nonce_then_ciphertext_then_tag(size):
    sealed = AesGcmCodec(KEY[:size]).encode(b"an order")
    opener = Cipher(algorithms.AES(KEY[:size]), modes.GCM(sealed[:12], sealed[-16:])).decryptor()
    assert opener.update(sealed[12:-16]) + opener.finalize() == b"an order"
    assert AesGcmCodec(KEY[:size]).encode(b"an order")[:12] != sealed[:12]


def test_hmac_is_the_mac_then_the_body():
    assert HmacCodec(KEY).encode(b"body") == hmac.digest(KEY, b"body", hashlib.sha256) + b"body"


def test_gzip_is_what_other_tools_read_and_write():
    assert gzip.decompress(GzipCodec().encode(b"text")) == b"text"
    assert GzipCodec().decode(gzip.compress(b"two ") + gzip.compress(b"members")) == b"two members"


@pytest.mark.parametrize("codec", CODECS[1:])
def test_any_change_to_a_sealed_payload_is_noticed(codec):
    sealed = codec.encode(b"pay 10")
    flipped = [sealed[:i] + bytes([sealed[i] ^ 1]) + sealed[i + 1 :] for i in range(len(sealed))]
    for damaged in [*flipped, *(sealed[:i] for i in range(len(sealed))), sealed + b"0"]:
        with pytest.raises(CryptoError):
            codec.decode(damaged)
    with pytest.raises(CryptoError):
        type(codec)(OTHER_KEY).decode(sealed)


@pytest.mark.parametrize("data", [b"", b"plain", gzip.compress(b"cut short", mtime=0)[:-3]])
def test_gzip_refuses_what_is_not_gzip(data):
    with pytest.raises(CryptoError):
        GzipCodec().decode(data)


def test_gzip_stops_at_its_limit_both_ways():
    limit = 64 * 2**20
    assert len(GzipCodec().decode(gzip.compress(bytes(limit), 1))) == limit
    with pytest.raises(CryptoError, match="expands"):
        GzipCodec().decode(gzip.compress(bytes(2**20)) * 4000)
    with pytest.raises(PayloadTooLargeError):
        GzipCodec(max_decoded_bytes=10).encode(bytes(11))


@pytest.mark.parametrize("size", [0, 15, 20, 64])
def test_aes_gcm_refuses_a_key_of_another_size(size):
    with pytest.raises(CryptoError, match="16, 24 or 32"):
        AesGcmCodec(bytes(size))
    assert issubclass(CryptoError, SerializationError)


def test_a_chain_encodes_in_order_and_names_its_layers():
    chain = payloads(codecs="gzip,aes-gcm,hmac", keys=keys(k1=KEY))
    payload = chain.encode({"n": 1})
    assert payload.layers == (Layer("gzip"), Layer("aes-gcm", "k1"), Layer("hmac", "k1"))
    data = payload.data
    for codec in reversed(CODECS):
        data = codec.decode(data)
    assert data == b'{"n":1}'
    assert chain.decode(payload) == {"n": 1}


def test_the_first_key_seals_and_any_key_opens():
    old = payloads(codecs="aes-gcm", keys=keys(k1=KEY))
    new = payloads(codecs="aes-gcm", keys=keys(k2=OTHER_KEY, k1=KEY))
    assert new.decode(old.encode("before")) == "before"
    assert new.decode(Payloads().encode("before any codec")) == "before any codec"
    with pytest.raises(MissingKeyError, match="'k2' is missing"):
        old.decode(new.encode("after"))


def test_adopting_seals_once():
    chain = payloads(codecs="gzip,aes-gcm", keys=keys(k1=KEY))
    sealed = chain.adopt(Payload(b"1"))
    assert len(sealed.layers) == 2
    assert chain.adopt(sealed) is sealed


def test_size_is_checked_after_the_codecs():
    text = "x" * 998
    assert len(payloads(1000).encode(text).data) == 1000
    with pytest.raises(PayloadTooLargeError, match="1,028 bytes"):
        payloads(1000, codecs="aes-gcm", keys=keys(k=KEY)).encode(text)
    assert payloads(1000, codecs="gzip").encode(text * 100).layers == (Layer("gzip"),)


def test_the_longest_error_fits_beside_a_payload():
    text = "\x00" * 100_000
    info = ErrorInfo("E" * 1000, text, ["\x00" * 1990], text)
    error = payloads(codecs="aes-gcm,hmac", keys=keys(k=KEY)).encode_error(info)
    assert error.details.layers
    assert len(error.details.data) <= MAX_NOTE_BYTES


class Tattler:
    def encode(self, data):
        raise ValueError(f"cannot encode {data!r}")

    decode = encode


def test_a_codec_that_raises_does_not_get_the_payload_quoted():
    chain, secret = payloads(codecs="mine", custom_codecs={"mine": Tattler()}), "4111-1111"
    for call in (
        lambda: chain.encode(secret),
        lambda: chain.open(Payload(secret.encode(), (Layer("mine"),))),
    ):
        with pytest.raises(CryptoError, match="'mine' raised ValueError") as raised:
            call()
        assert secret not in "".join(traceback.format_exception(raised.value))
        assert raised.value.__context__ is None
    assert secret.encode() not in chain.error("Oops", secret).details.data


class Xor:
    def __init__(self, key):
        self.byte = key[1]

    def encode(self, data):
        return bytes(each ^ self.byte for each in data)

    decode = encode


class Vault:
    newest = "v1"

    def current(self, family):
        if self.newest is None:
            raise ConnectionError
        return self.newest

    def get(self, key_id):
        return {"v1": KEY, "v2": OTHER_KEY}.get(key_id)


def test_a_custom_keyed_codec_and_a_key_provider_that_rotates():
    vault = Vault()
    chain = payloads(codecs="xor", custom_codecs={"xor": Xor}, key_provider=vault)
    first = chain.encode(1)
    vault.newest = "v2"
    second = chain.encode(2)
    vault.newest = None
    third = chain.encode(3)
    assert chain.seals
    assert [each.layers[0].key_id for each in (first, second, third)] == ["v1", "v2", "v2"]
    assert [chain.decode(each) for each in (first, second, third)] == [1, 2, 3]


def test_settings_name_codecs_by_import_path(monkeypatch):
    monkeypatch.setenv("HEADRACE_CUSTOM_CODECS", '{"mac": "headrace.codecs:HmacCodec"}')
    monkeypatch.setenv("HEADRACE_CODECS", " gzip , mac ")
    monkeypatch.setenv("HEADRACE_KEYS", f" {keys(a=KEY)} ,\r\n{keys(b=OTHER_KEY)}\n")
    assert payloads().encode(1).layers == (Layer("gzip"), Layer("mac", "a"))


ENCODED = base64.b64encode(KEY).decode()


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"keys": keys(k=KEY)}, "no codec uses them"),
        ({"keys": keys(k=KEY), "codecs": "gzip"}, "no codec uses them"),
        ({"codecs": "aes-gcm"}, "needs a key"),
        ({"codecs": "aes"}, "no codec 'aes'"),
        ({"codecs": "aes-gcm", "keys": ENCODED}, "has no id"),
        ({"codecs": "aes-gcm", "keys": f"{ENCODED}:k"}, "Entry 1"),
        ({"codecs": "aes-gcm", "keys": f"k:{ENCODED[:-2]}"}, "not base64"),
        ({"codecs": "hmac", "keys": keys(k=KEY[:8])}, "at least 16"),
        ({"codecs": "aes-gcm", "keys": keys(k=KEY, old=KEY[:20])}, "16, 24 or 32"),
        ({"codecs": "aes-gcm", "keys": f"{keys(k=KEY)},{keys(k=OTHER_KEY)}"}, "two keys"),
        ({"codecs": "aes-gcm:pii", "keys": keys(k=KEY)}, "begins with pii-"),
        ({"codecs": "mine", "custom_codecs": {"mine": "nowhere:Codec"}}, "Cannot import"),
        ({"codecs": "aes-gcm", "key_provider": "os:getcwd"}, "key provider"),
    ],
)
def test_settings_that_would_not_protect_anything_are_refused(given, remedy):
    with pytest.raises(ConfigurationError, match=remedy) as raised:
        payloads(**given).check()
    assert ENCODED[:10] not in str(raised.value)


def test_settings_do_not_show_their_keys():
    assert ENCODED not in repr(Settings.load(codecs="aes-gcm", keys=keys(k=KEY)))
