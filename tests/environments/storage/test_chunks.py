import hashlib
import random
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from environments.storage.chunks import CHUNK_BYTES, WholeChunks
from environments.storage.snapshots import SnapshotStore


@settings(max_examples=15)
@given(chunks=st.integers(0, 3), more=st.integers(-1, 1), piece=st.integers(100_000, 900_000))
def test_a_file_of_any_size_comes_back_under_the_digest_of_its_content(
    tmp_path_factory, chunks, more, piece
):
    store, start = SnapshotStore(tmp_path_factory.mktemp("store")), WholeChunks()
    content = random.Random(piece).randbytes(max(0, chunks * CHUNK_BYTES + more))
    pieces = [content[at : at + piece] for at in range(0, len(content), piece)]
    entry = store.streamed_entry(0o100644, pieces, start)
    assert (entry.digest, entry.size) == (hashlib.sha256(content).hexdigest()[:40], len(content))
    assert store.get(entry.digest) == content
    said = subprocess.check_output(["cksum"], input=content[: start.size])
    assert int(said.split()[0]) == start.cksum


def test_large_content_that_was_stored_whole_is_still_read(tmp_path):
    store, content = SnapshotStore(tmp_path), bytes(40 * CHUNK_BYTES + 1)
    assert store.get(store.put(content)) == content
