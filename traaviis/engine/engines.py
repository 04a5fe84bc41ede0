"""Which engine is in use: the embedded one, or the user's own Forge."""

import os

from traaviis.engine.protocol import Engine
from traaviis.objects.once import Once

_engines: Once[Engine] = Once()


def load_engine() -> Engine:
    """Return the Forge that `TRVS_FORGE_DIR` names, or else the embedded engine."""
    folder = os.environ.get("TRVS_FORGE_DIR", "")
    return _engines.get(folder, lambda: _load(folder))


def _load(folder: str) -> Engine:
    if folder:
        from traaviis.engine.forge import Forge

        return Forge(folder)
    from traaviis.engine.embedded import Embedded

    return Embedded()
