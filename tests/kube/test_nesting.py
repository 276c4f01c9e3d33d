import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kwota.kube.nesting import MAX_LEVELS, shallow

TEXTS = st.text(alphabet='[]{}"\\\na', max_size=5)
VALUES = st.recursive(TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3))


def cut(value, levels):
    if isinstance(value, str):
        return value
    if not levels:
        return None
    if isinstance(value, list):
        return [cut(item, levels - 1) for item in value]
    return {name: cut(item, levels - 1) for name, item in value.items()}


@settings(max_examples=400, derandomize=True, deadline=None)
@given(VALUES, st.integers(1, 4))
def test_only_what_is_too_deep_is_cut_whatever_the_strings_hold(value, levels):
    assert json.loads(shallow(json.dumps(value).encode(), wrapping=levels - MAX_LEVELS)) == cut(value, levels)


@pytest.mark.parametrize("text", [b"", b"ok", b"[" * 500, b"]" * 500, b"[" * 500 + b'"'])
def test_what_is_no_json_is_left_for_its_reader_to_refuse(text):
    assert shallow(text) == text
