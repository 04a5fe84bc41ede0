"""Open ports in the sandbox's own network, hand them to the host, then become the agent.

usage: listen.py DESCRIPTOR ADDRESS:PORT,... PROGRAM ARGUMENTS...
"""

import os
import signal
import socket
import sys


def main() -> None:
    descriptor, addresses, *argv = sys.argv[1:]
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    try:
        listeners = [
            socket.create_server((host, int(port)), backlog=128)
            for host, _, port in (address.rpartition(":") for address in addresses.split(","))
        ]
        socket.send_fds(channel, [b"listening"], [listener.fileno() for listener in listeners])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except OSError as cause:
        channel.send(str(cause).encode())


if __name__ == "__main__":
    main()
