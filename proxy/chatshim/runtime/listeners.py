"""Opens the sockets on which the workers listen."""

import errno
import os
import socket
import sys

from chatshim.config import split_address
from chatshim.errors import ConfigError

BACKLOG = 65535  # The kernel lowers this to its own limit.

_ADVICE = {
    errno.EADDRINUSE: "the port is taken. Stop what uses it, or choose another with --listen",
    errno.EACCES: "not permitted. Choose a port above 1023 with --listen",
    errno.EADDRNOTAVAIL: "no such address on this machine. Use 127.0.0.1, or 0.0.0.0 for every interface",
}


def open_listeners(address: str, count: int) -> list[socket.socket]:
    """Returns one listening socket for each of `count` workers, all on one port."""
    host, port = split_address(address)
    try:
        # For a name with both kinds of address, such as localhost, IPv4 is what every client can reach.
        family, _, _, _, target = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        # The port is bound unshared first, so that another chatshim on it is an error and not a partner.
        first = _listener(target, family, share=False)
        if count == 1 or sys.platform != "linux":
            return [first, *(first.dup() for _ in range(count - 1))]
        # Of workers that accept from one socket, the first to wake takes a whole burst. Linux spreads
        # connections evenly over sockets that share a port.
        with first:
            target = first.getsockname()
        return [_listener(target, family, share=True) for _ in range(count)]
    except (socket.gaierror, UnicodeError):
        raise ConfigError(f"cannot listen on {address}: unknown host. Use 127.0.0.1 or 0.0.0.0.") from None
    except OSError as error:
        number = error.errno or 0
        reason = _ADVICE.get(number, os.strerror(number))
        raise ConfigError(f"cannot listen on {address}: {reason}.") from None


def _listener(target: tuple[object, ...], family: socket.AddressFamily, *, share: bool) -> socket.socket:
    dual = family == socket.AF_INET6 and target[0] == "::"
    return socket.create_server(target, family=family, backlog=BACKLOG, reuse_port=share, dualstack_ipv6=dual)
