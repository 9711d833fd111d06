"""Formats LaTeX tables for the package `booktabs`.

tabulate's LaTeX formats are not used: they have no spanning cells, and leave `|` and a leading `[` unescaped.
"""

from collections.abc import Iterable, Sequence

from xsimgcl_tf.tables import Row, format_value, get_column_names

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, these would be parsed as an argument of the preceding line break or rule.
    | {"[": "{[}", "*": "{*}", "(": "{(}"}
    | dict.fromkeys(map(chr, (*range(32), 127)), " ")
)


def escape_latex(text: str) -> str:
    """Returns LaTeX source that typesets `text` literally."""
    return text.translate(_ESCAPES)


def format_latex_row(cells: Iterable[str]) -> str:
    """Joins cells of LaTeX source into a table row."""
    return " & ".join(cells) + r" \\"


def format_tabular(alignments: str, *sections: Sequence[str]) -> str:
    """Returns a `tabular` of lines of LaTeX source, with a rule between the non-empty `sections`."""
    body = "\n\\midrule\n".join("\n".join(section) for section in sections if section)
    return f"\\begin{{tabular}}{{{alignments}}}\n\\toprule\n{body}\n\\bottomrule\n\\end{{tabular}}\n"


def format_latex_table(rows: Sequence[Row]) -> str:
    """Returns `rows` as a `tabular` with a header. All text is escaped."""
    names = get_column_names(rows)
    lines = [names, *([format_value(row.get(name)) for name in names] for row in rows)]
    header, *body = (format_latex_row(map(escape_latex, line)) for line in lines)
    return format_tabular("l" * len(names), [header], body)
