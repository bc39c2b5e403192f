"""A large run's arrays, stored whole, since reading its rows one by one takes seconds.

This is the stored tier under `work/memory_cache.py`.
"""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from django.db import IntegrityError, transaction
from numpy.typing import NDArray

from environments.common import jsondata
from webapp.runs.models import CachedArrays, Run

MIN_ROLLOUTS = 5000

Arrays = Mapping[str, NDArray[Any]]


def is_worth_it(run: Run) -> bool:
    return run.total >= MIN_ROLLOUTS and not run.is_active


def find(run: Run, name: str, stamp: object) -> Arrays | None:
    if not is_worth_it(run):
        return None
    rows = run.packed.filter(name=name, stamp=jsondata.digest(str(stamp)))
    if not (data := rows.values_list("data", flat=True).first()):
        return None
    with np.load(io.BytesIO(data)) as file:
        arrays = dict(file)
    for key, texts in json.loads(arrays.pop("texts").tobytes()).items():
        arrays[key] = np.array(texts, dtype=object)[arrays[key]]
    return arrays


def keep(run: Run, name: str, stamp: object, arrays: Arrays) -> None:
    if not is_worth_it(run):
        return
    numbers: dict[str, Any] = dict(arrays)
    texts = {key: list(dict.fromkeys(a)) for key, a in arrays.items() if a.dtype == object}
    for key, distinct in texts.items():
        places = {text: place for place, text in enumerate(distinct)}
        numbers[key] = np.array([places[text] for text in arrays[key]], dtype=np.int32)
    file = io.BytesIO()
    np.savez_compressed(file, texts=np.frombuffer(json.dumps(texts).encode(), np.uint8), **numbers)
    content = {"stamp": jsondata.digest(str(stamp)), "data": file.getvalue()}
    with suppress(IntegrityError), transaction.atomic():  # the run has been deleted meanwhile
        CachedArrays.objects.update_or_create(run=run, name=name, defaults=content)
