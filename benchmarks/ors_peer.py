"""The `openreward` SDK's own server, with one tool that does nothing. usage: ors_peer.py PORT"""

import sys

from openreward.environments import Environment, Server, TextBlock, ToolOutput, tool


class Trivial(Environment):
    @classmethod
    def list_splits(cls):
        return ["test"]

    @classmethod
    def list_tasks(cls, split):
        return [{}]

    def get_prompt(self):
        return [TextBlock(text="")]

    @tool
    async def step(self) -> ToolOutput:
        """Do nothing."""
        return ToolOutput(blocks=[TextBlock(text="ok")], reward=None, finished=False)


Server([Trivial]).run(host="127.0.0.1", port=int(sys.argv[1]))
