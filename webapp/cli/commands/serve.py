"""`rewardlab up` and `rewardlab web`."""

import gc
import signal
import socket
import threading
from argparse import Namespace
from contextlib import suppress
from importlib import import_module

import uvicorn
from django.conf import settings
from django.db import connection
from django.urls import reverse

from environments.common.errors import InputError
from webapp.accounts import people
from webapp.cli import examples, install
from webapp.cli.commands.worker import ChildWorker

_EVERYWHERE = ("0.0.0.0", "::")


def up(arguments: Namespace) -> None:
    listener = _start(arguments)
    finished = threading.Event()
    with ChildWorker() as worker:
        keeper = threading.Thread(target=_keep_alive, args=(worker, finished))
        keeper.start()
        try:
            _serve(listener)
        finally:
            finished.set()
            keeper.join()


def web(arguments: Namespace) -> None:
    _serve(_start(arguments))


def _start(arguments: Namespace) -> socket.socket:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = arguments.host
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    try:
        listener = socket.create_server((host, arguments.port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise InputError(f"cannot listen on {host} port {arguments.port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    project = install.prepare()
    secret = people.setup_secret()
    if secret and settings.LOAD_EXAMPLES:
        examples.load(project, workers_are_apart=arguments.command == "web")
    name = f"[{host}]" if ":" in host else host
    if host in _EVERYWHERE:
        name = "localhost"
    settings.ALLOWED_HOSTS += [name, socket.gethostname()] if host in _EVERYWHERE else [name]
    address = f"http://{name}:{listener.getsockname()[1]}"
    place = (
        f"{settings.PUBLIC_URL}/, served from {address}/," if settings.PUBLIC_URL else f"{address}/"
    )
    print(f"Rewardlab is at {place} and keeps its data in {settings.DATA}")
    if secret:
        link = (settings.PUBLIC_URL or address) + reverse("setup", args=[secret])
        print(f"Create the administrator, once, at {link}")
    print("Ctrl-C stops it.", flush=True)
    return listener


def _serve(listener: socket.socket) -> None:
    if connection.vendor == "postgresql":  # each request has a thread, which would connect anew
        connection.close()
        connection.settings_dict["CONN_HEALTH_CHECKS"] = True
        connection.settings_dict["OPTIONS"]["pool"] = {"min_size": 2, "max_size": 24, "timeout": 10}
    config = uvicorn.Config(
        "webapp.asgi:application", lifespan="off", log_config=None, timeout_graceful_shutdown=3
    )
    config.load()
    for slow in (settings.ROOT_URLCONF, "scipy.special"):  # or the first visitor would wait
        import_module(slow)
    gc.freeze()  # or collecting would walk all of Django, and stall a request for 200 ms
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _keep_alive(worker: ChildWorker, finished: threading.Event) -> None:
    worker.ensure()
    while not finished.wait(1):
        worker.ensure()
    connection.close()
