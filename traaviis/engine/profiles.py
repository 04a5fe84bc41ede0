"""Reading WRL source under whichever profile it names."""

import functools
from typing import TYPE_CHECKING

from traaviis.engine.lines import statements
from traaviis.engine.sugar import desugar
from traaviis.engine.world import World, lower

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld

# Each map profile's package in `engine`, which holds its `PROFILE`.
MAP_PROFILES = {"trvm.world.courier.v1": "courier", "trvm.world.wallrider.v1": "wallrider"}


@functools.lru_cache(64)
def lower_any(source: str) -> World | GridWorld:
    named = [line.text.split()[1] for line in statements(source) if line.text[:8] == "profile "]
    if not named or named[-1] not in MAP_PROFILES:
        return lower(source)
    from traaviis.engine.grid.world import GridWorld, load_profile

    return GridWorld(load_profile(MAP_PROFILES[named[-1]]), desugar(statements(source))[0])
