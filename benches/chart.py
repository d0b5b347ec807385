"""The results as an SVG bar chart: a panel for each figure, and a group of bars for each case."""

from collections.abc import Callable, Iterator
from html import escape

from benches.report import by_table, number
from benches.results import Cost, Outcome, Results
from benches.roster import OURS

_PANELS: dict[str, Callable[[Cost], float]] = {
    "Seconds": lambda cost: cost.seconds,
    "Peak resident MB": lambda cost: cost.peak_bytes / 1e6,
    "MB written": lambda cost: (cost.file_bytes + cost.metadata_bytes) / 1e6,
    "Files written": lambda cost: cost.files,
}
_LINE, _LABELS, _PANEL, _LONGEST_BAR = 15, 110, 210, 150
_OURS, _THEIRS = "#0072b2", "#b0b7bd"


def svg(results: Results) -> str:
    """Draws every case. Each has its own scales, since cases differ by orders of magnitude."""
    elements = [_text(10, _LINE, "Shorter is better. Bars compare only within a case.")]
    y = _LINE
    for title, cases in by_table(results).items():
        y += 2 * _LINE
        elements.append(_text(10, y, title, 'font-size="15" font-weight="bold"'))
        y += _LINE + 4
        for index, heading in enumerate(_PANELS):
            elements.append(_text(_LABELS + index * _PANEL, y, heading, 'font-style="italic"'))
        for case in cases:
            y += _LINE + 4
            elements.append(_text(10, y, case.label, 'font-weight="bold"'))
            elements += _bars(results[case], y + _LINE)
            y += _LINE * len(results[case])
    size = f'width="{_LABELS + len(_PANELS) * _PANEL}" height="{y + _LINE}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size}'
            ' font-family="sans-serif" font-size="11">',
            f'<rect {size} fill="white"/>',
            *elements,
            "</svg>\n",
        ]
    )


def _bars(outcomes: dict[str, Outcome], top: int) -> Iterator[str]:
    costs = [outcome for outcome in outcomes.values() if isinstance(outcome, Cost)]
    for line, (engine, outcome) in enumerate(outcomes.items()):
        y = top + line * _LINE
        yield _text(20, y, engine)
        if not isinstance(outcome, Cost):
            yield _text(_LABELS, y, outcome.summary)
            continue
        colour = _OURS if engine in OURS else _THEIRS
        for index, figure in enumerate(_PANELS.values()):
            x = _LABELS + index * _PANEL
            width = _LONGEST_BAR * figure(outcome) / (max(map(figure, costs)) or 1)
            yield f'<rect x="{x}" y="{y - 10}" width="{width:.1f}" height="12" fill="{colour}"/>'
            yield _text(x + width + 4, y, number(figure(outcome)))


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(content)}</text>'
