"""How a map's cell looks, in a terminal and on the page."""

_TILES = {"#": "solid", ".": "ground", "@": "agent", "~": "water"}
_MEANINGS = {
    "item": ("parcel", "landmark"),
    "goal": ("dock", "visited landmark"),
    "danger": ("copier",),
    "device": ("relay", "open door", "open gate"),
    "barrier": ("shut door", "shut gate"),
    "aid": ("charger", "stop"),
    "facade": ("wall",),
    "monument": ("heritage wall",),
}


def kind_of_cell(character: str, meaning: str) -> str:
    """What is not listed here is drawn as its plain character."""
    found = (look for look, meanings in _MEANINGS.items() if meaning in meanings)
    return _TILES.get(character) or next(found, "plain")
