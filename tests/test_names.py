"""One word has one meaning, and one module reads our own messages."""

import ast
import re
from collections import Counter
from pathlib import Path

import kwota

SOURCE = Path(kwota.__file__).parent
MODULES = {str(path.relative_to(SOURCE)): path.read_text() for path in SOURCE.rglob("*.py")}


def test_no_public_class_name_is_defined_twice():
    nodes = (node for text in MODULES.values() for node in ast.parse(text).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_only_the_codec_looks_into_a_conditions_message():
    looks_inside = re.compile(
        r"(search|match|findall)\([^)]*message|\.message\.(startswith|endswith|split|partition|find)|\bin \S*message\b"
    )
    assert [name for name, text in MODULES.items() if looks_inside.search(text)] == ["api/stored_messages.py"]
