"""The test runners that the judge knows."""

import re

from traaviis.substrates.repository.runners.junit import JUnit
from traaviis.substrates.repository.runners.own_scripts import Django, SymPy
from traaviis.substrates.repository.runners.pytest import Pytest
from traaviis.substrates.repository.runners.runner import Runner
from traaviis.substrates.repository.runners.unittest import Unittest

# The first that claims a command has it.
RUNNERS = (Pytest(), JUnit(), Unittest(), Django(), SymPy(), Runner())

TEST_FILE = re.compile("|".join(each.test_files for each in RUNNERS), re.VERBOSE | re.DOTALL)
SETTINGS_FILE = re.compile(
    f"(.*/)?({'|'.join(each.settings_files for each in RUNNERS)})",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
