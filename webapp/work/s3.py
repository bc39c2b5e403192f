"""A blob store in S3. Django's storage sets it up, but would ask for files' ages one by one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings

from environments.storage.blobs import BlobInfo, BlobStore, LocalBlobStore

MAX_REMEMBERED = 50_000
COPY_SECONDS = 6 * 3600  # for which a copy stays unused


class S3BlobStore(BlobStore):
    def __init__(self, storage: Any, kind: str) -> None:
        self.client = storage.connection.meta.client  # unlike the storage's, for all threads
        self.bucket, self.prefix = storage.bucket_name, f"{storage.location}/{kind}/".lstrip("/")
        self._written: dict[str, float] = {}

    def read(self, name: str) -> bytes | None:
        with _asking():
            return bytes(self.client.get_object(**self._at(name))["Body"].read())
        return None

    def write(self, name: str, content: bytes) -> None:
        began = time.monotonic()
        with _asking(may_lack=False):
            self.client.put_object(**self._at(name), Body=content)
        if len(self._written) > MAX_REMEMBERED:
            self._written = {}
        self._written[name] = began

    def freshen(self, name: str) -> bool:
        """Only writing makes an object new. One that we have just written is new enough."""
        age = time.monotonic() - self._written.get(name, float("-inf"))
        return bool(age < settings.CLEAR_SECONDS / 3)

    def look(self, name: str) -> BlobInfo | None:
        with _asking():
            found = self.client.head_object(**self._at(name))
            return BlobInfo(name, found["ContentLength"], found["LastModified"].timestamp())
        return None

    def remove(self, name: str) -> None:
        self._written.pop(name, None)
        with _asking():
            self.client.delete_object(**self._at(name))

    def __iter__(self) -> Iterator[BlobInfo]:
        lister = self.client.get_paginator("list_objects_v2")
        with _asking(may_lack=False):
            for page in lister.paginate(Bucket=self.bucket, Prefix=self.prefix):
                for found in page.get("Contents", []):
                    name = found["Key"].removeprefix(self.prefix)
                    yield BlobInfo(name, found["Size"], found["LastModified"].timestamp())

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}


class CachingS3BlobStore(S3BlobStore):
    """For content that never changes. Without copies, each episode would fetch all its files."""

    def __init__(self, storage: Any, kind: str, copies: LocalBlobStore) -> None:
        super().__init__(storage, kind)
        self.copies, self._tidied = copies, float("-inf")

    def read(self, name: str) -> bytes | None:
        content = self.copies.read(name) if self.copies.freshen(name) else None
        if content:
            return content
        if content := super().read(name):
            self._copy(name, content)
        return content

    def write(self, name: str, content: bytes) -> None:
        super().write(name, content)
        self._copy(name, content)

    def _copy(self, name: str, content: bytes) -> None:
        with suppress(OSError):
            if time.monotonic() > self._tidied + COPY_SECONDS:
                self._tidied = time.monotonic()
                self.copies.drop_unused(COPY_SECONDS)
            self.copies.write(name, content)


@contextmanager
def _asking(may_lack: bool = True) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if not (may_lack and error.response["Error"]["Code"] in ("404", "NoSuchKey")):
            raise OSError(str(error)) from error
    except BotoCoreError as error:
        raise OSError(str(error)) from error
