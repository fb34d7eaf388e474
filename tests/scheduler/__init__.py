"""The device model against a real scheduler. A package, so that its lab ends before the next begins."""
