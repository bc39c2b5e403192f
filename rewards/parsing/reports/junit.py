"""JUnit XML, as most test runners can write it."""

from xml.etree import ElementTree

from environments.common.errors import InputError

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}


def read_outcomes(content: bytes) -> list[tuple[str, str]]:
    """Each test as CLASS.NAME, with "passed", "failed" or "skipped"."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the report is not XML ({error})") from error
    return [
        (".".join(filter(None, [case.get("classname"), case.get("name")])), _outcome(case))
        for case in root.iter("testcase")
    ]


def _outcome(case: ElementTree.Element) -> str:
    for child in case:
        if child.tag == "error" and child.get("message") == "collection failure":  # pytest's
            return "not loaded"
        if child.tag in _OUTCOMES:
            return _OUTCOMES[child.tag]
    return "passed"
