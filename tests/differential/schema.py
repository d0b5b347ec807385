"""Iceberg's types, and paths into them.

Values are PyArrow's: a struct is a dict, and a map is a list of pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tests.differential.dialect import either

Value = Any
Names = tuple[str, ...]


@dataclass(frozen=True)
class Primitive:
    sql: str
    arrow: pa.DataType


@dataclass(frozen=True)
class Field:
    id: int
    name: str
    type: "Type"
    required: bool = False

    @property
    def sql_name(self) -> str:
        return quote(self.name)


@dataclass(frozen=True)
class Struct:
    fields: tuple[Field, ...]

    @property
    def sql(self) -> str:
        return f"STRUCT<{self.declarations(': ')}>"

    @property
    def arrow(self) -> pa.DataType:
        """The Arrow type, all nullable so that a source can hold NULLs that the target rejects."""
        return pa.struct([(field.name, field.type.arrow) for field in self.fields])

    def declarations(self, separator: str = " ") -> str:
        return ", ".join(
            f"{field.sql_name}{separator}{field.type.sql}{' NOT NULL' * field.required}"
            for field in self.fields
        )


@dataclass(frozen=True)
class List:
    element: "Type"

    @property
    def sql(self) -> str:
        return f"ARRAY<{self.element.sql}>"

    @property
    def arrow(self) -> pa.DataType:
        return pa.list_(self.element.arrow)


@dataclass(frozen=True)
class Map:
    key: Primitive
    value: "Type"

    @property
    def sql(self) -> str:
        return f"MAP<{self.key.sql}, {self.value.sql}>"

    @property
    def arrow(self) -> pa.DataType:
        return pa.map_(self.key.arrow, self.value.arrow)


Type = Primitive | Struct | List | Map

BOOLEAN = Primitive("BOOLEAN", pa.bool_())
INT = Primitive("INT", pa.int32())
LONG = Primitive("BIGINT", pa.int64())
FLOAT = Primitive("FLOAT", pa.float32())
DOUBLE = Primitive("DOUBLE", pa.float64())
DATE = Primitive("DATE", pa.date32())
TIMESTAMP = Primitive("TIMESTAMP_NTZ", pa.timestamp("us"))
TIMESTAMPTZ = Primitive("TIMESTAMP_LTZ", pa.timestamp("us", "UTC"))
STRING = Primitive("STRING", pa.string())
BINARY = Primitive("BINARY", pa.binary())
# Spark reads and writes these as other types, and cannot declare them.
UUID = Primitive(either(datafusion="UUID", spark="STRING"), pa.string())
FIXED = Primitive(either(datafusion="FIXED(3)", spark="BINARY"), pa.binary(3))

# The name of a column with a unique value in each row.
UID = "uid"


def decimal(precision: int, scale: int) -> Primitive:
    return Primitive(f"DECIMAL({precision}, {scale})", pa.decimal128(precision, scale))


def is_decimal(kind: Type) -> bool:
    return kind.sql.startswith("DECIMAL")


def nullable(struct: Struct) -> Struct:
    return Struct(tuple(Field(f.id, f.name, _nullable(f.type)) for f in struct.fields))


def _nullable(kind: Type) -> Type:
    match kind:
        case Struct():
            return nullable(kind)
        case List(element):
            return List(_nullable(element))
        case Map(key, value):
            return Map(key, _nullable(value))
    return kind


def quote(*names: str) -> str:
    return ".".join(n if n.isascii() and n.isidentifier() else f"`{n}`" for n in names)


@dataclass(frozen=True)
class Column:
    """A field that no list or map encloses."""

    names: Names
    field: Field

    @property
    def sql(self) -> str:
        return quote(*self.names)

    @property
    def type(self) -> Type:
        return self.field.type

    def get(self, row: Value) -> Value:
        for name in self.names:
            row = None if row is None else row[name]
        return row

    def overlaps(self, other: "Column") -> bool:
        return all(mine == theirs for mine, theirs in zip(self.names, other.names, strict=False))


def columns(struct: Struct, prefix: Names = ()) -> Iterator[Column]:
    for field in struct.fields:
        names = (*prefix, field.name)
        yield Column(names, field)
        if isinstance(field.type, Struct):
            yield from columns(field.type, names)


def leaves(struct: Struct) -> list[Column]:
    return [column for column in columns(struct) if isinstance(column.type, Primitive)]


def lacks_required(value: Value, kind: Type) -> bool:
    """Tells whether a required field anywhere in `value` is NULL."""
    if value is None:
        return False
    match kind:
        case Struct(fields):
            return any(
                (f.required and value[f.name] is None) or lacks_required(value[f.name], f.type)
                for f in fields
            )
        case List(element):
            return any(lacks_required(item, element) for item in value)
        case Map():
            return any(lacks_required(item, kind.value) for _, item in value)
    return False
