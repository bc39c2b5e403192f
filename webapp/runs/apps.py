from importlib import import_module

from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "webapp.runs"

    def ready(self) -> None:
        import_module("webapp.runs.storage.staleness")  # which listens for changes to connections
