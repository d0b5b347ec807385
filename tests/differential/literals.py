"""Renders the model's values as SQL literals, in both engines' dialects."""

import math

from tests.differential import schema
from tests.differential.dialect import either
from tests.differential.schema import List, Map, Primitive, Struct, Type, Value


def has_literals(kind: Type) -> bool:
    """Tells if values of `kind` can be written as literals that both engines type alike.

    They infer different types for a list or map that holds structs, lists or maps.
    """
    match kind:
        case Struct(fields):
            return all(has_literals(field.type) for field in fields)
        case List(item) | Map(_, item):
            return isinstance(item, Primitive)
    return True


def literal(value: Value, kind: Type) -> str:
    if value is None:
        return f"CAST(NULL AS {kind.sql})" if isinstance(kind, Primitive) else "NULL"
    match kind:
        case Struct(fields):
            pairs = (f"'{f.name}', {literal(value[f.name], f.type)}" for f in fields)
            return f"named_struct({', '.join(pairs)})"
        case List(element):
            items = ", ".join(literal(item, element) for item in value)
            return f"{either(datafusion='make_array', spark='array')}({items})"
        case Map():
            colon = either(datafusion=": ", spark=", ")
            items = ", ".join(
                literal(key, kind.key) + colon + literal(item, kind.value) for key, item in value
            )
            return (
                either(datafusion="MAP {", spark="map(") + items + either(datafusion="}", spark=")")
            )
        case schema.BOOLEAN:
            return str(value).upper()
        case schema.INT | schema.LONG:
            return str(value)
        case schema.STRING:
            text: str = value.replace("\\", either(datafusion="\\", spark="\\\\"))
            return "'" + text.replace("'", either(datafusion="''", spark="\\'")) + "'"
        case schema.BINARY:
            return f"X'{value.hex()}'"
        case schema.FIXED:
            return f"CAST(X'{value.hex()}' AS {kind.sql})"
        case schema.DATE:
            return f"DATE '{value}'"
    if isinstance(value, float) and not math.isfinite(value):
        value = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
    text = f"{value:f}" if schema.is_decimal(kind) else str(value)
    return f"CAST('{text}' AS {kind.sql})"
