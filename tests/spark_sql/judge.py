"""Decides whether icesql's answer is Spark's."""

import math
import re
from enum import StrEnum

from tests.spark_sql.engines import Answers, Cell, Refusal, Rows


class Verdict(StrEnum):
    AGREED = "agreed"
    BOTH_REFUSED = "refused by both"
    REFUSED = "refused by icesql only"
    # Spark's parser or analyzer refuses the query, so no job that runs on Spark has it.
    LENIENT = "accepted by icesql only"
    # Spark's answer is one of several, or is wrong. `docs/spark.md` lists these departures.
    DEPARTED = "departed as documented"
    DIFFERED = "differed"


def _calls(names: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(names.split())})\b", re.IGNORECASE)


# These depend on chance, the clock or the process, so only their types can be compared.
_UNREPEATABLE = _calls(
    r"rand randn random uuid shuffle uniform randstr now curdate localtimestamp current_date"
    r" current_timestamp current_time version unix_timestamp(?=\(\)) current_user session_user"
    r" user monotonically_increasing_id aes_encrypt"
    # Spark may give any of the most frequent values, unless it is told which.
    r" mode(?=\((?!\)|.*true))"
)
# Java leaves the last bit of these to the processor.
_INEXACT = _calls(
    "sin cos tan cot csc sec exp ln log log2 log10 pow power cbrt tanh asinh acosh atanh atan2"
)
# How the rows are split among tasks decides the last digits of these, and whether an overflow gives
# NaN or an infinity.
_STATISTICS = _calls(r"corr covar_\w+ regr_\w+ std stddev\w* variance var_\w+ skewness kurtosis")
# The order of the additions decides the last digits of these.
_SUMS = _calls(r"avg try_avg mean sum try_sum covar_\w+")
# Spark gives the elements of these in the order of a hash table.
_UNORDERED = _calls(r"collect_set (listagg|string_agg)(?=\(DISTINCT)")


def judge(query: str, answers: Answers) -> Verdict:
    spark, icesql = answers.spark, answers.icesql
    if isinstance(icesql, Refusal):
        return Verdict.BOTH_REFUSED if isinstance(spark, Refusal) else Verdict.REFUSED
    if isinstance(spark, Refusal):
        return Verdict.LENIENT if spark.is_static else Verdict.DIFFERED
    return Verdict.AGREED if _are_same_rows(query, spark, icesql) else Verdict.DIFFERED


def _are_same_rows(query: str, spark: Rows, icesql: Rows) -> bool:
    return len(spark) == len(icesql) and all(
        _is_same_cell(query, *cells)
        for rows in zip(sorted(spark, key=str), sorted(icesql, key=str), strict=True)
        for cells in zip(*rows, strict=True)
    )


def _is_same_cell(query: str, spark: Cell, icesql: Cell) -> bool:
    if spark == icesql or spark.type != icesql.type:
        return spark == icesql
    if spark.text is None or icesql.text is None:
        return False
    if spark.type == "double" and _SUMS.search(query) and _is_within_rounding(query, spark, icesql):
        return True
    is_statistic = _STATISTICS.search(query) is not None
    if spark.type == "double" and (is_statistic or _INEXACT.search(query)):
        values = float(spark.text), float(icesql.text)
        has_overflowed = is_statistic and not any(map(math.isfinite, values))
        # A statistic is a difference of sums, which loses digits near zero.
        relative, absolute = (1e-11, 1e-14) if is_statistic else (1e-14, 0)
        return has_overflowed or math.isclose(*values, rel_tol=relative, abs_tol=absolute)
    if _UNORDERED.search(query):
        return sorted(spark.text) == sorted(icesql.text)
    return _UNREPEATABLE.search(query) is not None


def _is_within_rounding(query: str, *cells: Cell) -> bool:
    """Large terms that cancel leave an error as large as their own last digit."""
    sizes = {float(it) for it in re.findall(r"\d+(?:\.\d+)?(?:e\d+)?", query)}
    largest = sorted(sizes, reverse=True)[: 2 if "covar" in query else 1]
    first, second = (float(str(it.text)) for it in cells)
    return abs(first - second) <= 1e-15 * math.prod(largest) < math.inf


def describe(query: str, answers: Answers) -> str:
    """The query and both answers, for a report."""

    def text(answer: Rows | Refusal) -> str:
        if isinstance(answer, Refusal):
            return f"error: {answer.message[:200]}"
        return "; ".join(", ".join(f"{it.text!r} {it.type}" for it in row) for row in answer)[:400]

    return f"{query}\n  Spark:  {text(answers.spark)}\n  icesql: {text(answers.icesql)}"
