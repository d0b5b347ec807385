"""Converts Python's values to the tagged pairs that the engine takes, and its counts back."""

import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from icesql.errors import InvalidError

Encoded = tuple[str, Any]

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_MAX_DIGITS = 38


def encode(value: object) -> Encoded:
    """Gives a value the type that Spark gives its literal. No error shows the value."""
    match value := _plain(value):
        case None:
            return "null", None
        case bool():
            return "boolean", value
        case int() if -(2**31) <= value < 2**31:
            return "int", value
        case int() if -(2**63) <= value < 2**63:
            return "long", value
        case int() | Decimal():
            return _decimal(Decimal(value))
        case float():
            return "double", value
        case str():
            return "string", value
        case UUID():
            return "string", str(value)
        case bytes() | bytearray() | memoryview():
            return "binary", bytes(value)
        case datetime():
            return _timestamp(value)
        case date():
            return "date", (value - _EPOCH.date()).days
        case time() if value.tzinfo is None:
            return "time", (datetime.combine(_EPOCH, value) - _EPOCH) // _MICROSECOND
        case timedelta():
            return "interval", value // _MICROSECOND
        case list() | tuple() | set() | frozenset():
            return "list", [encode(item) for item in value]
        case Mapping():
            return "map", ([encode(key) for key in value], [encode(it) for it in value.values()])
    raise InvalidError(f"a parameter cannot be a {type(value).__name__} such as this one")


def _plain(value: Any) -> object:
    """Unwraps the scalars of PyArrow, pandas and NumPy."""
    arrow, pandas, numpy = map(sys.modules.get, ("pyarrow", "pandas", "numpy"))
    if arrow and isinstance(value, arrow.Scalar):
        return value.as_py()
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        # In nanoseconds, NumPy would give a bare number.
        if value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] == "ns":
            coarse = value.astype(f"{value.dtype.kind}8[us]")
            if not numpy.array_equal(coarse, value, equal_nan=True):
                raise InvalidError("give a parameter with nanoseconds as a pandas Timestamp")
            value = coarse
        return value.tolist()
    return value


def _decimal(value: Decimal) -> Encoded:
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        raise InvalidError("a decimal parameter must be a finite number")
    scale = max(-exponent, 0)
    precision = max(len(digits) + max(exponent, 0), scale)
    if precision > _MAX_DIGITS:
        raise InvalidError(f"a parameter cannot have more than {_MAX_DIGITS} digits")
    return "decimal", (int(Decimal((sign, digits, max(exponent, 0)))), precision, scale)


def _timestamp(value: datetime) -> Encoded:
    is_instant = value.utcoffset() is not None
    tag, epoch = ("timestamptz", _UTC_EPOCH) if is_instant else ("timestamp", _EPOCH)
    # Subclasses, such as pandas's and Pendulum's, subtract in their own ways.
    micros = datetime.__sub__(value, epoch) // _MICROSECOND
    nanos = getattr(value, "nanosecond", 0)
    return (f"{tag}_ns", micros * 1000 + nanos) if nanos else (tag, micros)


def date_of(days: int) -> date:
    """From days since 1970."""
    return _EPOCH.date() + timedelta(days=days)


def time_of(micros: int) -> time:
    """From microseconds since midnight."""
    return datetime_of(micros).time()


def timedelta_of(micros: int) -> timedelta:
    """From microseconds."""
    return timedelta(microseconds=micros)


def datetime_of(micros: int) -> datetime:
    """From microseconds since 1970, without a zone."""
    return _EPOCH + timedelta(microseconds=micros)


def instant_of(micros: int) -> datetime:
    """From microseconds since 1970, in UTC."""
    return _UTC_EPOCH + timedelta(microseconds=micros)
