"""What Docker's builder is given for a Dockerfile, as `docker build` would give it."""

import io
import re
import tarfile
from collections.abc import Mapping

from environments.common.files import File, SpecialFile, content_of, parent_folders

NEEDS_BUILDKIT = "a Dockerfile with a heredoc or RUN --mount, which needs BuildKit"

_QUOTED = re.compile(r"""(?<!<<)(?<!<<-)("(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')""")
_BUILDKIT = re.compile(
    r"""(?im)^[ \t]*+(?:RUN|COPY|ADD)\b.*?[ \t]\d?<<-?["']?[a-z_]|^[ \t]*+RUN[ \t]++--\w"""
)


def needs_buildkit(dockerfile: str) -> bool:
    """The engine's own builder would run a heredoc's first line alone, and say nothing."""
    instructions = re.sub(r"\\[ \t]*\n", " ", dockerfile)
    return bool(_BUILDKIT.search(_QUOTED.sub("", instructions)))


def apply_dockerignore(files: Mapping[str, File]) -> dict[str, File]:
    """It is the client, and not the engine, that applies .dockerignore."""
    from docker.utils.build import PatternMatcher  # the SDK is slow to import

    rules = files.get("Dockerfile.dockerignore", files.get(".dockerignore", ""))
    lines = content_of(rules).decode("utf-8-sig", errors="replace").splitlines()
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if not patterns:
        return dict(files)
    matcher = PatternMatcher(patterns)

    def is_ignored(path: str) -> bool:
        places = [path, *parent_folders(path)]
        verdicts = [not each.exclusion for each in matcher.patterns if any(map(each.match, places))]
        return bool(verdicts) and verdicts[-1]

    return {path: file for path, file in files.items() if not is_ignored(path)}


def pack_context(dockerfile: str, files: Mapping[str, File]) -> io.BytesIO:
    return pack_files({**files, "Dockerfile": dockerfile})


def pack_files(files: Mapping[str, File]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for path, file in files.items():
            member, content = tarfile.TarInfo(path.lstrip("/")), content_of(file)
            if isinstance(file, SpecialFile) and file.link:
                member.type, member.linkname, content = tarfile.SYMTYPE, file.link, b""
            member.mode = 0o755 if isinstance(file, SpecialFile) and file.executable else 0o644
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    return context
