"""Loads the agent without what its libraries load unasked. A node is unconfined until it is up."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def fast_imports() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if gc.isenabled():  # Collections would walk the modules again and again, and free next to nothing.
            gc.disable()
            undo.callback(gc.enable)
        if "rich" not in sys.modules:  # structlog would load it, for a renderer that we do not use.
            sys.modules["rich"] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, "rich")
        yield
