"""Recognises the cases in which icesql's answer is meant to differ from Spark's."""

import re

from tests.spark_sql.engines import Answers, Cell, Engines, Refusal

_QUERIES = [
    # Spark rounds a decimal to 34 digits when it changes its sign.
    r"SELECT (-|negative\(|abs\().*9{35}.*",
    # Spark takes a NULL for 0 here, where it folds constants or generates no code.
    r".*\[if\(false, [^]]*NULL\)\].*",
    r"SELECT element_at\( ?array\(1, 2, 3\), +a1\) FROM VALUES .*NULL.*",
    r"SELECT levenshtein\(.*,.*, +a\d\) FROM VALUES .*NULL\)+[, ].*",
    # Spark keeps only the low bits of the seconds.
    r"SELECT \w*make_timestamp\w*\(.*a\d\) FROM VALUES .*-2147483648\).*",
    # Ours is exact, and Spark's is only as accurate as it is asked to be.
    r"SELECT (approx_percentile|percentile_approx)\(.*, +\d(\.\d+)?[A-Z]*\) FROM .*",
]
# Queries, and the errors that Spark may give for them.
_FAILURES = [
    (r".*", "INTERNAL_ERROR"),
    (r".*(substring_index|split_part).*-2147483648.*", "NegativeArraySize|out of bounds"),
    # Whether a sum overflows on the way to a total that fits depends on the order of the rows.
    (r".*\bsum\(.*-9223372036854775808L.*", "ARITHMETIC_OVERFLOW|awaitResult"),
]
_EXTREME_BY = re.compile(r"(max|min)_by\(x, y\)")


def is_departure(engines: Engines, query: str, zone: str, answers: Answers) -> bool:
    if any(re.fullmatch(each, query) for each in _QUERIES):
        return True
    if isinstance(answers.spark, Refusal):
        message = answers.spark.message
        return any(re.fullmatch(it, query) and re.search(error, message) for it, error in _FAILURES)
    if _EXTREME_BY.search(query):
        # Either engine may give any of the rows that share the extreme key.
        is_tie = _EXTREME_BY.sub(
            r"size(array_remove(collect_list(y), \1(y))) < count(y) - 1", query
        )
        return engines.ask(is_tie, zone).spark == [(Cell("boolean", "true"),)]
    return False
