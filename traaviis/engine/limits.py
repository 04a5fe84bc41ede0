"""Every bound on what the engine accepts."""

# Part of the profile: another value would change which worlds exist, or their films.
MAX_LINES = 65_536
MAX_GROUP = 1024
MAX_MAILBOX_WIDTH = 32
MAX_ROUTES = 6
MAX_BATCH = 4
MAX_FACTS = 6
MAX_EVENT_FIELD = 15
ROUTE_WRITER = 15

# Ours, so that absurd input is refused before it costs much time or memory.
MAX_SOURCE_CHARACTERS = 8 << 20  # Before sugar and after it.
MAX_INTEGER_BITS = 14_000  # Just inside the 4300 digits that Python reads and writes.
MAX_TEXT_CHARACTERS = 65_536  # A scenario's label, target or fault name.

# A world past these still has an id, but does not run.
MAX_WIDTH = 4096
MAX_NODES = 32_768
MAX_EPOCHS = 1_000_000
