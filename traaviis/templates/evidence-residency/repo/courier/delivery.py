"""Delivering one webhook."""

from courier.retry import next_wait


def deliver(send, sleep):
    """Call `send`, which returns a status and a Retry-After, and say whether it got through."""
    tries = 0
    while True:
        status, retry_after = send()
        tries += 1
        if 200 <= status < 300:
            return True
        wait = next_wait(tries, status, retry_after)
        if wait is None:
            return False
        sleep(wait)
