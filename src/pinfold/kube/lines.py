"""Splitting a byte stream into lines, which can be longer than aiohttp's reader allows."""

MAX_LINE = 16 << 20  # Well above the largest object that the API server stores.


class LineSplitter:
    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, blank ones left out."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_LINE:
            raise ValueError(f"a line is longer than {MAX_LINE} bytes")
        return [line for line in lines if line.strip()]
