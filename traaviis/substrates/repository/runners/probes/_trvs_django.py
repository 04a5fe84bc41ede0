"""Django's `tests/runtests.py`, reporting each test's outcome."""

from _trvs_code import foreign
from _trvs_probe import run_script
from _trvs_unittest import attach

if __name__ == "__main__":
    attach()
    # What happens in a worker process cannot be watched from this one.
    run_script("--parallel=1", lambda: foreign(("django.test.runner", "django.test.testcases")))
