"""An experiment's tables as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from avfeat.datasets.comparison import Table
from avfeat.metrics.figures import Estimate
from avfeat.tables import as_text

_LEGEND = (
    "± is the standard deviation over seeds. Difference is from the first row, and Gain from the same model unadapted; "
    "both are paired by video, with a 95% bootstrap interval. Undone counts adaptations that diverged or collapsed."
)
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def cells(table: Table, topics: bool = True) -> list[list[str]]:
    """The header, the results and the baseline, as text. A column that would be empty is left out."""
    digits = 1 if any(abs(result.mean) > 1 for result in table.results) else 3  # percentages, or correlations

    def number(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign}z.{digits}f}"

    def interval(estimate: Estimate | None) -> str:
        if estimate is None:
            return ""
        return f"{number(estimate.value, '+')} ({number(estimate.low, '+')} to {number(estimate.high, '+')})"

    names = list(table.results[0].topics) if topics else []
    lines = [["Model", "Adaptation", *names, "Mean", "Difference", "Gain", "Undone"]]
    for result in table.results:
        mean = number(result.mean) if result.spread is None else f"{number(result.mean)} ± {number(result.spread)}"
        figures = [*(number(result.topics[name]) for name in names), mean]
        paired = [interval(result.difference), interval(result.gain)]
        lines.append([result.row.model, result.row.adaptation, *figures, *paired, str(result.undone or "")])
    if table.baseline is not None:
        lines.append([table.baseline_name, "", *("" for _ in names), number(table.baseline), "", "", ""])
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*columns, strict=True)]


def caption(table: Table) -> str:
    seeds = "1 seed" if table.seeds == 1 else f"{table.seeds} seeds"
    return f"{table.title}: {table.protocol} on {table.videos} videos ({', '.join(table.splits)}; {seeds})"


def markdown_table(lines: Sequence[Sequence[str]]) -> str:
    header, *body = ([_markdown(cell) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *body])


def as_markdown(tables: Sequence[Table]) -> str:
    sections = [f"## {_markdown(caption(table))}\n\n{markdown_table(cells(table))}" for table in tables]
    return "\n".join([*sections, _LEGEND + "\n"])


def records_of(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """One record per table, row and topic. The record whose topic is empty has the mean over topics."""
    records = []
    for table in tables:
        for result in table.results:
            names = {"tested": table.title, "protocol": table.protocol, **vars(result.row)}
            overall = {"topic": "", "value": result.mean, "spread": result.spread, "baseline": table.baseline}
            for name, estimate in (("difference", result.difference), ("gain", result.gain)):
                for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high")):
                    overall[name + suffix] = getattr(estimate, part, None)
            records.append(names | overall | {"undone": result.undone})
            records += [names | {"topic": topic, "value": value} for topic, value in result.topics.items()]
    return records


def as_csv(tables: Sequence[Table]) -> str:
    records, text = records_of(tables), io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    for record in records:
        writer.writerow({key: as_text(value) if isinstance(value, str) else value for key, value in record.items()})
    return text.getvalue()


def as_latex(tables: Sequence[Table]) -> str:
    """A whole document, so that it compiles as it is. Each `table` environment can be copied into a paper."""
    lines = [r"\documentclass{article}", r"\usepackage{graphicx}", r"\begin{document}", _latex(_LEGEND)]
    for table in tables:
        header, *body = cells(table)
        lines += [
            "",
            r"\begin{table}[!htbp]",
            rf"\caption{{{_latex(caption(table))}}}",
            r"\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}",
            r"\hline",
            _latex_line(header),
            r"\hline",
            *map(_latex_line, body),
            r"\hline",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, r"\end{document}", ""])


def _latex_line(line: Sequence[str]) -> str:
    return " & ".join(map(_latex, line)) + r" \\"


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return re.sub(r"([\\|*`<\[&]|\b_)", r"\\\1", " ".join(text.split()))
