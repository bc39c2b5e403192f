"""Names, lists and a model's output as a page shows them."""

from typing import Any

from django import template
from django.template.context import Context
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from environments.common import jsondata, text
from environments.tasks import tag_list
from webapp.pages import secret_messages
from webapp.pages.display import diffs, markup, terminal

register = template.Library()

register.filter("counted", text.pluralize)
register.filter("listed", text.join_names)
register.filter("json", jsondata.dump)
register.filter("tags", tag_list)
register.filter("terminal", terminal.to_html)
register.filter("diff_lines", diffs.diff_lines)
register.filter("secret_in", secret_messages.secret_in)


@register.filter
def words(name: object) -> str:
    return " ".join("JSON" if word == "json" else word for word in str(name).split("_"))


@register.filter
def split(sentence: str) -> list[str]:
    return sentence.split()


@register.filter
def first_sentence(paragraph: str) -> str:
    return paragraph.partition(". ")[0].rstrip(".") + "."


@register.filter
def excerpt(value: Any, length: int = 80) -> str:
    return text.excerpt(jsondata.as_text(value), length)


@register.filter
def ends(value: Any, length: int) -> str:
    """An excerpt that keeps the start and the end."""
    return text.excerpt_both_ends(jsondata.as_text(value), length)


@register.filter
def entries(mapping: dict[Any, Any] | None) -> list[tuple[Any, Any]]:
    """Use it in place of `mapping.items`, which would find a key named “items”."""
    return list(mapping.items()) if mapping else []


@register.simple_tag(takes_context=True)
def separator(context: Context, between: str, last: str = "") -> str:
    """The punctuation after an item of a loop, which differs after the last item."""
    return last if context["forloop"]["last"] else between


@register.filter
def markdown(source: str) -> SafeString:
    return markup.to_html(source)


@register.filter
def as_data(source: str, kind: str = "") -> SafeString:
    """A long line of JSON is laid out, in a box that scrolls. Other text stays as it is."""
    is_long_line = len(source) > 200 and "\n" not in source.strip()
    data = jsondata.parse_or(source, None) if is_long_line else None
    if isinstance(data, dict | list):
        laid_out = markup.code_block(markup.pretty_json(data), "json")
        return format_html('<div class="data {}" tabindex="0">{}</div>', kind, laid_out)
    return format_html('<pre class="{}">{}</pre>', kind, terminal.to_html(source))


@register.filter
def highlighted(pieces: list[str]) -> SafeString:
    """The text of a search hit, in which every second piece is a match."""
    shown = [
        format_html("<mark>{}</mark>", piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    ]
    return format_html_join("", "{}", ([piece] for piece in shown))
