"""How numbers, money and times look, the same on every page."""

from datetime import datetime
from math import floor, log10

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timesince

register = template.Library()

NOTHING = "–"


@register.filter
def figure(value: float | None, places: int = 2) -> str:
    """A value that is not 0 or 1 never rounds to one of them: more digits are shown."""
    if value is None or isinstance(value, str):
        return NOTHING
    while places < 6 and round(value, places) in (0, 1) and round(value, 9) not in (0, 1):
        places += 1
    return f"{round(value, places) + 0.0:,.{places}f}".replace("-", "−")


@register.filter
def signed(value: float | None, places: int = 2) -> str:
    sign = "+" if value and round(value, 6) > 0 else ""
    return sign + figure(value, places)


@register.filter
def short(value: float) -> str:
    return f"{value:g}".replace("-", "−")


@register.filter
def percent(share: float | None) -> str:
    if share is None or isinstance(share, str):
        return NOTHING
    shown = f"{share:.1%}"
    if 0 < share < 1 and shown in ("0.0%", "100.0%"):
        return "<0.1%" if share < 0.5 else ">99.9%"
    return shown


@register.filter
def dollars(amount: float | None) -> str:
    """A small amount gets two significant digits."""
    if amount is None:
        return NOTHING
    places = 2 if amount >= 0.1 or not amount else 1 - floor(log10(amount))
    return f"${amount:,.{places}f}"


@register.filter
def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 1:
        return f"{seconds:.2f} s"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 60:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@register.filter
def ago(when: datetime | None) -> str:
    if when is None:
        return "never"
    recent = (timezone.now() - when).total_seconds() < 60
    words = "just now" if recent else f"{timesince(when, depth=1)} ago"
    exact = f"{when:%Y-%m-%d %H:%M} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', when.isoformat(), exact, words)


@register.filter
def interval(bounds: tuple[float, float]) -> str:
    return f"{figure(bounds[0], 3)} to {figure(bounds[1], 3)}"


@register.filter
def sign_class(value: float | None) -> str:
    """The CSS class that makes a gain green and a loss red."""
    if not value:
        return ""
    return "good-text" if value > 0 else "bad-text"


@register.filter
def shade(correlation: float | None) -> int:
    """How strongly a table's cell is tinted, in percent."""
    return round(abs(correlation or 0) * 100)


@register.filter
def interval_class(bounds: tuple[float, float] | None) -> str:
    """Only an interval that lies wholly on one side of 0 is coloured."""
    if not bounds or bounds[0] <= 0 <= bounds[1]:
        return ""
    return sign_class(bounds[0])
