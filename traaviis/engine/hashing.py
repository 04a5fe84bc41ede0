"""The hash behind `sem-` and `scen-` ids."""

import json
from hashlib import sha256


def hashed_text(document: object) -> str:
    """Spell a document for hashing. Unlike canonical JSON, this escapes all but ASCII."""
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def document_id(prefix: str, document: object) -> str:
    """Return `prefix-` and the SHA-256 of the document's hashed text."""
    return f"{prefix}-{sha256(hashed_text(document).encode()).hexdigest()}"
