"""Prints documents and tables. Each format's library loads only when it is asked for."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TextIO

from cyclopts import Parameter

Output = Annotated[
    Literal["text", "json", "yaml"],
    Parameter(name=["--output", "-o"], metavar="FORMAT", help="What to print."),
]

# kubectl reads YAML 1.1, where these are booleans.
_OLD_BOOLEANS = {"y", "n", "yes", "no", "on", "off"}
_UNBOUNDED_WIDTH = 10_000


def print_document(document: object, output: Literal["json", "yaml"], file: TextIO | None = None) -> None:
    if output == "json":
        print(json.dumps(document, indent=2), file=file)
        return
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import SafeRepresenter

    class Representer(SafeRepresenter):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def represent_text(representer: SafeRepresenter, text: str) -> Any:
        style = "'" if text.lower() in _OLD_BOOLEANS else None
        return representer.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    Representer.add_representer(str, represent_text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = Representer
    yaml.default_flow_style = False
    yaml.dump(document, file or sys.stdout)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if cell is None else str(cell) for cell in row))
    # A pipe gets whole lines, for grep.
    Console(width=None if sys.stdout.isatty() else _UNBOUNDED_WIDTH, markup=False).print(table)


def print_facts(facts: Mapping[str, object]) -> None:
    """One line for each fact that is not empty."""
    shown = {f"{label}:": value for label, value in facts.items() if value}
    width = max(map(len, shown), default=0)
    for label, value in shown.items():
        print(label.ljust(width), value)


def plain(text: str) -> str:
    """What comes from a cluster must not steer the terminal."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
