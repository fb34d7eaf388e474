"""Figures as a Markdown table, and as a plot of each against its target."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.figures import Figure

_LEFT, _WIDTH, _ROW, _TOP = 360, 480, 24, 56
_LOWEST, _HIGHEST = -2, 1  # Powers of ten, as shares of the target.
_OURS, _PEER, _INK = "#0b62c4", "#d97706", "#24292f"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{f'{value:,.0f}' if abs(value) >= 100 else f'{value:.3g}'} {unit}".strip()


def row(figure: Figure) -> str:
    amounts = (amount(value, figure.unit) for value in (figure.value, figure.peer, figure.limit))
    verdict = "" if figure.limit is None else "MISSED" if figure.is_missed else "met"
    return f"| {' | '.join((figure.measure, *amounts, verdict))} |"


def table(figures: Sequence[Figure]) -> str:
    return "\n".join(
        ["| Measure | Pinfold | Peer | At most | |", "|---|---|---|---|---|", *map(row, figures)]
    )


def plot(figures: Sequence[Figure]) -> str:
    """An SVG image."""
    shown = [figure for figure in figures if figure.limit]
    bottom = _TOP + _ROW * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_LEFT + _WIDTH + 110} {bottom + 30}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(16, 24, "Each figure as a share of its target. Left of the line is better.", "start"),
        *_marker(_LEFT + 260, 20, _OURS, "Pinfold"),
        *_marker(_LEFT + 350, 20, _PEER, "Peer"),
    ]
    for power in range(_LOWEST, _HIGHEST + 1):
        x = _x(10**power)
        parts.append(f'<path d="M{x} {_TOP - 16}V{bottom}" stroke="{"#d0d7de" if power else _INK}"/>')
        parts.append(_text(x, bottom + 18, f"{10**power:g}" if power else "target", "middle"))
    for index, figure in enumerate(shown):
        parts += _drawn(figure, _TOP + _ROW * index)
    return "\n".join([*parts, "</svg>\n"])


def _drawn(figure: Figure, y: int) -> Iterator[str]:
    yield _text(_LEFT - 16, y + 4, figure.measure, "end")
    yield f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="#eaeef2"/>'
    for value, colour in ((figure.peer, _PEER), (figure.value, _OURS)):
        if value is not None:
            yield from _marker(_x(value / figure.limit), y, colour)
    yield _text(_LEFT + _WIDTH + 12, y + 4, amount(figure.value, figure.unit), "start")


def _x(share: float) -> int:
    power = math.log10(min(max(share, 10**_LOWEST), 10**_HIGHEST))
    return _LEFT + round(_WIDTH * (power - _LOWEST) / (_HIGHEST - _LOWEST))


def _marker(x: int, y: int, colour: str, label: str = "") -> Iterator[str]:
    look = f'fill="{colour}"' if colour == _OURS else f'fill="none" stroke="{colour}" stroke-width="2"'
    yield f'<circle cx="{x}" cy="{y}" r="5" {look}/>'
    if label:
        yield _text(x + 10, y + 4, label, "start")


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
