"""Markdown output for the benchmarks whose results are stored in reports/."""

from collections.abc import Iterable, Sequence


def print_section(title: str, text: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n{text}\n\n| {' | '.join(header)} |\n|{':--|' + '--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
