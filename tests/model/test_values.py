"""The kinds of value, whose limits are written without pydantic."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from fedgauge.model.values import Name, Share, is_name

NAME = TypeAdapter(Name)


@settings(derandomize=True, max_examples=300)
@given(st.text(st.characters()) | st.text("a\\\n\x1f \x7f\x9f\xa0\ud800\udfff😀", max_size=3) | st.binary() | st.none())
@example("😀" * 128)
@example("a" * 129)
@example("a\n")
def test_is_name_agrees_with_the_schema(value):
    try:
        NAME.validate_python(value, strict=True)
    except ValidationError:
        assert not is_name(value)
    else:
        assert is_name(value)


@pytest.mark.parametrize("value", [-0.1, 1.1, "0.5"])
def test_pydantic_obeys_the_limits(value):
    with pytest.raises(ValidationError):
        TypeAdapter(Share).validate_python(value)
