"""SQL text that holds the spellings of both dialects, wherever they differ.

`either` embeds the two spellings between control characters, and `render` picks one. In the `spark`
dialect icesql gets the very text that Spark does.
"""

import re
from enum import StrEnum

from tests.harness.engines.icesql import Dialect

# A placeholder for the name of the table under test.
TABLE = "\4"
# A view that each engine has over the same Parquet file.
SOURCE = "src"


class Engine(StrEnum):
    ICESQL = "icesql"
    SPARK = "spark"


def render(sql: str, dialect: Dialect, table: str) -> str:
    spelling = r"\1" if dialect == "datafusion" else r"\2"
    return re.sub("\1(.*?)\2(.*?)\3", spelling, sql).replace(TABLE, table)


def either(*, datafusion: str, spark: str) -> str:
    return f"\1{datafusion}\2{spark}\3"
