"""The events that a plugin can subscribe to."""

from enum import IntEnum


class Event(IntEnum):
    """Named as their methods. Up to NRI 0.11 those without an answer come as StateChange, by number."""

    RunPodSandbox = 1
    StopPodSandbox = 2
    RemovePodSandbox = 3
    CreateContainer = 4
    PostCreateContainer = 5
    StartContainer = 6
    PostStartContainer = 7
    UpdateContainer = 8
    StopContainer = 10
    RemoveContainer = 11


def event_mask(*events: Event) -> int:
    return sum(1 << event - 1 for event in events)
