from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save


class SuitesConfig(AppConfig):
    name = "webapp.suites"

    def ready(self) -> None:
        for signal in (post_save, post_delete):
            signal.connect(_count_findings_again, "catalog.Acceptance")


def _count_findings_again(instance: object, **_: object) -> None:
    from webapp.suites.reports import checks  # slow to import, and seldom needed

    checks.count_findings_again(vars(instance)["environment_id"])
