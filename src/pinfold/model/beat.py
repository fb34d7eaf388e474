"""A common beat for polls: an idle process pays more for waking up than for what it then does."""


def seconds_to_beat(now: float, period: float) -> float:
    """Until the next multiple of `period`, but not one that is all but here: timers can fire early."""
    margin = period / 100
    return period + margin - (now + margin) % period
