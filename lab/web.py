"""One HTTP request over a connection that someone else opens."""

import http.client
import socket
from collections.abc import Callable


def http_get(connect: Callable[[], socket.socket], path: str) -> tuple[int, str]:
    """The status and body, or 0 and the reason when nothing answers."""
    client = http.client.HTTPConnection("127.0.0.1")
    try:
        client.sock = connect()
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)
    finally:
        client.close()
