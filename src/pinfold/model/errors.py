"""Errors whose message is written for the user: it names the cause and the remedy."""


class PinfoldError(Exception):
    """Shown as one message, without a traceback."""


class InputError(PinfoldError, ValueError):
    """A flag, file or value cannot be understood or contradicts the machine."""


class ClaimError(PinfoldError):
    """One claim cannot be prepared. The kubelet shows the message on the pod."""


class ContainerRefusedError(PinfoldError):
    """One container must not be created. The kubelet shows the message on the pod."""
