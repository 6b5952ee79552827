import ast
from collections import defaultdict
from pathlib import Path

import warmforge


def test_no_class_name_is_used_twice():
    """So that a name in a traceback, a search or a review means one thing."""
    root = Path(warmforge.__file__).parent
    places = defaultdict(list)
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path.relative_to(root)}:{node.lineno}")
    assert "UserError" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
