"""JUnit XML, as most test runners can write it."""

from xml.etree import ElementTree

from environments.errors import InputError

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}


def outcomes(content: bytes) -> list[tuple[str, str]]:
    """Each test as CLASS.NAME, with "passed", "failed" or "skipped"."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the report is not XML ({error})") from error
    return [
        (
            ".".join(filter(None, [case.get("classname"), case.get("name")])),
            next((_OUTCOMES[child.tag] for child in case if child.tag in _OUTCOMES), "passed"),
        )
        for case in root.iter("testcase")
    ]
