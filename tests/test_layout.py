"""Rules about the source as a whole."""

import ast
import collections

from foveal.shadows import PACKAGES
from tests.support import jobs


def test_no_two_classes_share_a_name():
    files = [file for name in ("foveal", *PACKAGES) for file in (jobs.ROOT / name).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    counts = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(counts) > 100
    assert [name for name, count in counts.items() if count > 1] == []
