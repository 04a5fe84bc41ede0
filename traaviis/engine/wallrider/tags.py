"""Reading an action, and the edit that a tag proposes."""

import re
from typing import NamedTuple

from traaviis.engine.lines import quoted
from traaviis.objects.refusal import UsageFault

KINDS = ("water", "road", "ramp")
PLAIN_ACTIONS = ("north", "east", "south", "west", "ride", "wait")
MAX_TAG_CHARACTERS = 120

_TAG = re.compile(rf"tag ++([ -~]{{1,{MAX_TAG_CHARACTERS}}})", re.ASCII | re.IGNORECASE)
# Narrower than a world's own lines: a tag with an item that means nothing must not cost paint.
_SURFACE = re.compile(rf"\[surface:(\w+)\] *\( *kind *= *({'|'.join(KINDS)}) *\)")
_END = r"\[(?:\w+:)?(\w+)\]"
_EDGE = re.compile(rf"{_END} *--(route|holds)--> *{_END}")


class Edit(NamedTuple):
    """A surface and its new `kind`, or the two ends of a `route` or `holds` edge."""

    relation: str
    subject: str
    value: str


def normal_spelling(action: str) -> str:
    action = action.strip(" \t\r\n")
    if action.lower() in PLAIN_ACTIONS:
        return action.lower()
    if tag := _TAG.fullmatch(action):
        return f"tag {tag[1]}"
    hint = (
        f"use {', '.join(PLAIN_ACTIONS)}, or `tag TEXT` with "
        f"1 to {MAX_TAG_CHARACTERS} printable ASCII characters"
    )
    raise UsageFault("ACTION_MALFORMED", f"{quoted(action)} is no action", hint)


def read_edit(text: str) -> Edit | None:
    if found := _SURFACE.fullmatch(text):
        return Edit("kind", found[1], found[2])
    if found := _EDGE.fullmatch(text):
        return Edit(found[2], found[1], found[3])
    return None
