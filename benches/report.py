"""The results as Markdown tables."""

from collections.abc import Iterator, Sequence

from benches.cases import Case
from benches.results import Cost, Outcome, Results
from benches.roster import ICESQL, PEERS
from benches.targets import Figure, further_figures, python_figures, size_ratio, speedup


def by_table(results: Results) -> dict[str, list[Case]]:
    """Groups the cases by their `table_label`."""
    groups: dict[str, list[Case]] = {}
    for case in results:
        groups.setdefault(case.table_label, []).append(case)
    return groups


def markdown(results: Results) -> str:
    """Returns a section for each table that was measured."""
    blocks = []
    for title, cases in by_table(results).items():
        engines = [name for name in (ICESQL, *PEERS) if any(name in results[c] for c in cases)]
        blocks += [
            f"## {title}",
            *_times(results, cases, engines),
            *_further(results, cases),
            *_written(results, cases, engines),
        ]
    return "\n\n".join(blocks) + "\n"


def summary(outcome: Outcome | None) -> str:
    """Returns seconds and peak resident GB, or why there are none."""
    if isinstance(outcome, Cost):
        return f"{number(outcome.seconds)} ({outcome.peak_bytes / 1e9:.2f})"
    return outcome.summary if outcome else ""


def number(value: float) -> str:
    """Rounds to three digits, but never writes an exponent."""
    if value >= 100 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.{1 if value >= 10 else 2 if value >= 1 else 3}f}"


def _times(results: Results, cases: list[Case], engines: list[str]) -> Iterator[str]:
    header, rows = ["Case", *engines], []
    if compared := len(engines) > 1:
        header += ["Fastest peer", "Times faster", "Target", "Met"]
    for case in cases:
        rows.append([case.label, *(summary(results[case].get(name)) for name in engines)])
        if compared and (figure := speedup(results, case)):
            rows[-1] += [figure.name, *_verdict(figure)]
    yield from _table("Seconds (peak resident GB).", header, rows)


def _further(results: Results, cases: list[Case]) -> Iterator[str]:
    rows = [
        [case.label, figure.name, *_verdict(figure)]
        for case in cases
        for figure in (*further_figures(results, case), *python_figures(results, case))
    ]
    yield from _table("Further figures.", ["Case", "Figure", "Value", "Target", "Met"], rows)


def _written(results: Results, cases: list[Case], engines: list[str]) -> Iterator[str]:
    def cell(outcome: Outcome | None) -> str:
        if not isinstance(outcome, Cost) or not outcome.files:
            return ""
        sizes = f"{number(outcome.file_bytes / 1e6)} + {number(outcome.metadata_bytes / 1e6)}"
        rewritten = f"; {outcome.manifests.rewritten}" if outcome.manifests else ""
        return f"{sizes} ({outcome.files}{rewritten})"

    header, rows = ["Case", *engines], []
    if "spark" in engines:
        header += ["Ours / Spark's", "Target", "Met"]
    for case in cases:
        cells = [cell(results[case].get(name)) for name in engines]
        if any(cells):
            figure = size_ratio(results, case)
            rows.append([case.label, *cells, *(_verdict(figure) if figure else [])])
    caption = "MB of data and delete files + MB of metadata (files; manifests rewritten)."
    yield from _table(caption, header, rows)


def _verdict(figure: Figure) -> list[str]:
    value = number(figure.value) + figure.unit
    if figure.met is None:
        return [value]
    bound = f"≥ {figure.at_least:g}" if figure.at_most is None else f"≤ {figure.at_most:g}"
    return [value, bound + figure.unit, "yes" if figure.met else "**no**"]


def _table(caption: str, header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    if rows:
        alignment = ["-"] + ["-:"] * (len(header) - 1)
        padded = [row + [""] * (len(header) - len(row)) for row in rows]
        yield caption
        yield "\n".join(f"|{'|'.join(cells)}|" for cells in [header, alignment, *padded])
