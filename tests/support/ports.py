"""Ports for the servers that tests start."""

import socket


def free_port():
    """Returns a port that the kernel will give to no other test, so that a server has time to start on it.

    The port is left with a closed connection in TIME_WAIT. For a minute, only a server that asks for this port by
    number and sets SO_REUSEADDR, as nearly all do, can bind it.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]
