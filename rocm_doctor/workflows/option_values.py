"""Front ends take options one by one, and workflows take one value for each concern. This is the step between."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

Value = TypeVar("Value", bound=msgspec.Struct)


def gathered(kind: type[Value], given: Mapping[str, Any]) -> Value:
    """Build a value, and those nested in it, from the options named as its fields. None leaves a field's default."""
    names = kind.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(kind.__struct_defaults__), strict=False))
    inner = {name: gathered(type(d), given) for name, d in defaults.items() if isinstance(d, msgspec.Struct)}
    return kind(**{name: given[name] for name in names if given.get(name) is not None}, **inner)
