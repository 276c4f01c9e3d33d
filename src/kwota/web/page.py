"""The shell that Kwota's pages share: one file, with its style, its chart library and its data inside."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

import msgspec

from kwota.offline.simulate.tables import Table

_POLICY = "default-src 'none'; connect-src 'self'; img-src data: blob:; style-src 'unsafe-inline'"


def asset(name: str) -> str:
    return (resources.files("kwota.web") / "static" / name).read_text(encoding="utf-8")


def render_page(title: str, subtitle: str, body: str, script: str, data: object, *, plots: bool = True) -> str:
    """`body` is trusted HTML. `script` runs after Plotly and charts.js, and finds `data` in `pageData()`.

    The page may load nothing, and talk only to the server it came from.
    """
    scripts = [asset("charts.js"), script]
    if plots:
        scripts.insert(0, (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"))
    policy = f"{_POLICY}; script-src {_hashes(scripts)}"
    payload = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>{asset("kwota.css")}</style>
</head>
<body>
<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p></header>
<main>{body}</main>
<script type="application/json" id="data">{payload}</script>
{"".join(f"<script>{each}</script>" for each in scripts)}
</body>
</html>
"""


def render_table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ["text"] * table.text_columns + ["number"] * (len(cells) - table.text_columns)
        inner = "".join(
            f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{inner}</tr>"

    rows = "".join(row("td", cells) for cells in table.rows)
    content = f"<table><thead>{row('th', table.headings)}</thead><tbody>{rows}</tbody></table>"
    return f'<section><h2>{escape(table.title)}</h2><div class="scroll">{content}</div></section>'


def render_notes(notes: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f'<ul class="notes">{items}</ul>' if items else ""


def _hashes(scripts: Iterable[str]) -> str:
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return " ".join(f"'sha256-{digest}'" for digest in digests)
