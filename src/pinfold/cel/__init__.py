"""CEL device selectors. Other packages import `evaluate` only; the rest runs in its child process."""
