"""Messages that hold the options they mention as data, so that each interface can spell them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Self


@dataclass(frozen=True)
class Option:
    """A keyword argument that a message mentions. Python shows ``name=value``, or ``name=``."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is ... else format_option_value(self.value)}"


@dataclass(frozen=True)
class Alternatives:
    """A phrase that differs between Python and the command line."""

    python: Template | str
    command_line: Template | str

    def __str__(self) -> str:
        return str(Message(self.python))


type Segment = str | Option | Alternatives


class Message(str):
    """Text for a Python user that retains its options.

    It is built from template strings, whose interpolations may be an ``Option``, ``Alternatives``,
    another template or a ``Message``. An f-string or ``str.join`` gives plain text; to join
    messages, pass them all here.

    Examples
    --------
    >>> message = Message(t"Pass {Option('footer', 1)} to skip {2000:,} rows.")
    >>> str(message), message.options
    ('Pass footer=1 to skip 2,000 rows.', (Option(name='footer', value=1),))
    """

    segments: tuple[Segment, ...]

    def __new__(cls, *sources: Template | Segment) -> Self:
        segments = tuple(segment for source in sources for segment in _iterate_segments(source))
        message = super().__new__(cls, "".join(map(str, segments)))
        message.segments = segments
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[Segment, ...]]:
        return type(self), self.segments

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message mentions, in order."""
        return tuple(segment for segment in self.segments if isinstance(segment, Option))

    def format_for_command_line(self, format_option: Callable[[Option], str]) -> str:
        """Return the text with each option spelled by ``format_option``."""

        def format_segment(segment: Segment) -> str:
            if isinstance(segment, Alternatives):
                return Message(segment.command_line).format_for_command_line(format_option)
            return format_option(segment) if isinstance(segment, Option) else segment

        return "".join(map(format_segment, self.segments))


def _iterate_segments(source: Template | Segment) -> Iterator[Segment]:
    if isinstance(source, Message):
        yield from source.segments
    elif not isinstance(source, Template):
        yield source
    else:
        for item in source:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Template | Message | Option | Alternatives):
                yield from _iterate_segments(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)


def format_option_value(value: object) -> str:
    """Return ``repr(value)``, or the name of its type for a table or any long value."""
    text = "" if getattr(value, "shape", ()) else repr(value)
    return text if 0 < len(text) <= 200 and "\n" not in text else f"<{type(value).__name__}>"
