"""JSON encoding and decoding that preserve every digit of a number."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any


def encode_json(value: object) -> str:
    """Returns value as JSON text. A Decimal becomes a number."""
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except TypeError:
        # The json module cannot write a number from its text, so the containers of a Decimal are written here.
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        if isinstance(value, Mapping):
            return "{" + ",".join(f"{encode_json(str(name))}:{encode_json(member)}" for name, member in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ",".join(map(encode_json, value)) + "]"
        raise


def decode_json(text: str | bytes) -> Any:
    """Returns the value of JSON text. A fraction becomes a float, or a Decimal if a float would lose digits."""
    return json.loads(text.decode(errors="replace") if isinstance(text, bytes) else text, parse_float=_parse_fraction)


def _parse_fraction(text: str) -> float | Decimal:
    approximation, exact_value = float(text), Decimal(text)
    return approximation if Decimal(repr(approximation)) == exact_value else exact_value
