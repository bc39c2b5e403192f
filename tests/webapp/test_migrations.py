import ast
from pathlib import Path

import pytest

import webapp

pytestmark = pytest.mark.either_database


def test_no_migration_imports_code_that_may_change():
    imported = set()
    for path in Path(webapp.__file__).parent.glob("*/migrations/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{each.name}" for each in node.names}
            elif isinstance(node, ast.Import):
                imported |= {each.name for each in node.names}
    ours = {name for name in imported if name.startswith(("environments", "rewards", "webapp"))}
    assert ours == {"webapp.database"}  # for JsonText
