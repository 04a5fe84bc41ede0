"""pytest, by its own name or as `python -m pytest`."""

import configparser
import re
import tomllib

from traaviis.substrates.repository.runners.command_line import CommandLine
from traaviis.substrates.repository.runners.unittest import Unittest


class Pytest(Unittest):
    name = "pytest"
    test_files = r".*_test\.py"
    settings_files = r"""
        conftest\.py | \.?pytest\.(ini|toml) | [^/]*\.(dist-info|egg-info) (/entry_points\.txt)?
    """
    shared_settings = ("pyproject.toml", "setup.cfg", "tox.ini")

    def claims(self, command: CommandLine) -> bool:
        return command.tool in ("pytest", "py.test") or super().claims(command)

    def arguments(self, command: CommandLine) -> list[str]:
        at = command.module_at(self.name)
        first = 0 if at is None else at + 2
        return [*command.args[:first], "-p", "_trvs_pytest", *command.args[first:]]

    def settings_in(self, name: str, data: bytes) -> object:
        text = data.decode("utf-8-sig")
        if name == "pyproject.toml":
            tools = tomllib.loads(text).get("tool", {})
            return tools.get("pytest") if isinstance(tools, dict) else tools
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text)
        sections = {name: dict(parser[name]) for name in parser.sections() if "pytest" in name}
        # pytest's own INI reader splits lines at more characters than this one does.
        headers = [line.strip() for line in text.splitlines() if re.match(r"\s*\[.*pytest", line)]
        return sections, headers
