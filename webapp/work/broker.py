"""The Celery app. A message is only a hint that the database holds work."""

import logging
import os
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from django.conf import settings
from django.db import transaction

logger = logging.getLogger(__name__)

TASK = "rewardlab.work"

# Celery puts these above an app's own settings, and a shell may have them for another project.
for _name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
    os.environ.pop(f"CELERY_{_name}", None)


def with_tls_checks(url: str) -> str:
    """kombu checks a TLS server's certificate and host name only if the address says so."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required", **dict(parse_qsl(parts.query))}
    is_checked = options["ssl_cert_reqs"] not in ("none", "CERT_NONE")
    options.setdefault("ssl_check_hostname", str(is_checked).lower())
    return parts._replace(query=urlencode(options)).geturl()


app = Celery("rewardlab", fixups=[])
app.conf.update(
    task_ignore_result=True,
    task_publish_retry=False,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
    worker_redirect_stdouts=False,
    worker_timer_precision=0.1,  # stopping waits for the timer's next tick
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)
if settings.BROKER_URL:
    app.conf.update(
        broker_url=with_tls_checks(settings.BROKER_URL),
        task_default_queue="rewardlab",
        # A request must not wait for a broker that is down.
        broker_transport_options={
            "max_retries": 0,
            "socket_connect_timeout": 1,
            "socket_timeout": 3,
        },
    )
else:
    app.conf.update(
        broker_url="filesystem://localhost",
        broker_transport="webapp.work.transport:FolderTransport",
        broker_transport_options=dict.fromkeys(
            ("data_folder_in", "data_folder_out", "control_folder"), str(settings.DATA / "broker")
        ),
    )


def notify_workers(work: str) -> None:
    """Tell the workers about `work`, once the current transaction is committed."""
    transaction.on_commit(partial(_send, work))


def _send(work: str) -> None:
    try:
        app.send_task(TASK, (work,))
    except Exception as error:  # whatever the broker's trouble, the next sweep finds the work
        logger.warning("The broker did not take the message for %s: %s", work, error)


def unavailable_reason() -> str:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:
        return str(error) or type(error).__name__
    return ""
