from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "webapp.webhooks"

    def ready(self) -> None:
        from webapp.runs.signals import run_ended
        from webapp.webhooks import events

        run_ended.connect(events.on_run_ended)
