import ast
from pathlib import Path

import pytest
from django.db import connection
from django.db.backends.sqlite3.base import DatabaseWrapper

import webapp
from tests.installation import Installation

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


def described(database):
    """Its tables, as Django sees them. The names that it makes up for indexes are left out."""
    look, tables = database.introspection, {}
    with database.cursor() as cursor:
        for table in look.table_names(cursor):
            columns = {
                (each.name, each.type_code, each.null_ok, each.default)
                for each in look.get_table_description(cursor, table)
            }
            rules = look.get_constraints(cursor, table).values()
            tables[table] = columns, sorted(repr(sorted(rule.items())) for rule in rules)
        cursor.execute("SELECT sql FROM sqlite_master WHERE type = 'trigger'")
        triggers = set(cursor.fetchall())
        cursor.execute("SELECT app, name FROM django_migrations")
        return tables, triggers, set(cursor.fetchall())


@pytest.mark.skipif(connection.vendor != "sqlite", reason="only SQLite takes the short way")
def test_a_new_database_is_the_same_as_one_that_ran_every_migration(tmp_path):
    path = Installation(tmp_path).migrated().data / "rewardlab.sqlite3"
    new = DatabaseWrapper({**connection.settings_dict, "NAME": str(path)})
    try:
        assert described(new) == described(connection)
    finally:
        new.close()
