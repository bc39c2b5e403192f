"""`rewardlab worker`, and a worker for the length of another command."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from argparse import Namespace
from types import TracebackType
from typing import Self

from django.conf import settings
from django.db import connection

from webapp.cli import install
from webapp.work import workers
from webapp.work.runtime import get_runtime

STOP_SECONDS = 15


def work(arguments: Namespace) -> None:
    from webapp import jobs

    install.prepare()
    os.environ["REWARDLAB_DATA"] = str(settings.DATA)
    os.chdir(settings.DATA / "worker")  # Celery puts the working directory on the import path
    warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
    if arguments.until_stdin_closes:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    store = settings.STORE or "its data folder"
    broker = "Redis" if settings.BROKER_URL else "its data folder"
    print(
        f"Worker {workers.name_of(os.getpid())} uses {connection.display_name}, has its store in "
        f"{store}, and gets messages through {broker}.",
        flush=True,
    )
    jobs.serve()


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


class ChildWorker:
    """It ends when this process does, even by `kill -9`: its standard input then closes."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    @property
    def is_started(self) -> bool:
        return self.process is not None

    def ensure(self) -> None:
        """Start the worker, or start it again if it has died."""
        if self.process and self.process.poll() is None:
            return
        if self.process:
            print("The worker died. Starting another.", file=sys.stderr, flush=True)
            workers.forget(workers.name_of(self.process.pid))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "rewardlab", "worker", "--until-stdin-closes"],
            cwd=settings.DATA / "worker",
            env={**os.environ, "REWARDLAB_DATA": str(settings.DATA)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C comes to us, and we stop it in good order
        )

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.process is None:
            return
        try:
            self.process.communicate(timeout=STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self.process.kill()
            self.process.wait()
        workers.forget(workers.name_of(self.process.pid))


class ThreadWorker:
    """Does one piece of work in this process, which spares a short one a worker's start."""

    def __init__(self, work: str) -> None:
        self.work = work
        self.thread = threading.Thread()

    def __enter__(self) -> Self:
        return self

    @property
    def is_started(self) -> bool:
        return self.thread.ident is not None

    def ensure(self) -> None:
        from webapp import jobs

        if not self.is_started:  # a command that was killed may have left containers
            threading.Thread(target=jobs.reap_sandboxes, daemon=True).start()
        if not self.thread.is_alive():
            self.thread = threading.Thread(target=jobs.task, args=[self.work], daemon=True)
            self.thread.start()

    def __exit__(self, *_: object) -> None:
        workers.stopping.set()
        if self.is_started:
            self.thread.join(STOP_SECONDS)
        get_runtime().close()
