"""Hypothesis strategies for the wire types."""

from typing import Annotated, get_args, get_origin

import msgspec
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from headrace_schemas.derive import is_array, is_record, is_union

LONGS = st.integers(-(2**63), 2**63 - 1)
_PRIMITIVES = {
    type(None): st.none(),
    bool: st.booleans(),
    int: LONGS,
    float: st.floats(allow_nan=False),
    str: st.text(max_size=12),
    bytes: st.binary(max_size=12),
}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # The values are small, and shrinking one takes minutes.
        suppress_health_check=list(HealthCheck),
    )


def values_of(hint, special=None):
    """`special` gives strategies of its own for types, and for fields by name."""
    special = special or {}
    if hint in special:
        return special[hint]
    if hint in _PRIMITIVES:
        return _PRIMITIVES[hint]
    if is_record(hint):
        fields = {
            each.name: special[each.name] if each.name in special else values_of(each.type, special)
            for each in msgspec.structs.fields(hint)
        }
        return st.fixed_dictionaries(fields).map(lambda given: hint(**given))
    if is_union(hint):
        return st.one_of([values_of(each, special) for each in get_args(hint)])
    if is_array(hint):
        return st.lists(values_of(get_args(hint)[0], special), max_size=3).map(get_origin(hint))
    assert get_origin(hint) is Annotated
    return st.sampled_from(get_args(get_args(hint)[0]))
