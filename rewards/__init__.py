"""Graders, and the arithmetic from their measurements to rewards. No Django here."""

from pkgutil import extend_path

# A project's own folder of this name, if it has no __init__.py, would be hidden by this package.
__path__ = extend_path(__path__, __name__)
