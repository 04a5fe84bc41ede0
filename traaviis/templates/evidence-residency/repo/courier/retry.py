"""When to try a failed delivery again."""

MAX_TRIES = 8
FIRST_WAIT = 2
LONGEST_WAIT = 120


def is_retryable(status):
    return status in (408, 429) or status >= 500


def next_wait(tries, status, retry_after=0):
    """Return the seconds until the next try, or None if there is to be none."""
    if tries >= MAX_TRIES or not is_retryable(status):
        return None
    backoff = FIRST_WAIT * 2 ** (tries - 1)
    return max(min(backoff, LONGEST_WAIT), retry_after)
