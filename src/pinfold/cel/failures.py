"""The two ways in which an expression fails inside the child."""


class EvaluationError(Exception):
    """CEL's error value: it concerns one device, and `||`, `&&`, `all` and `exists` can absorb it."""


class RefusalError(Exception):
    """The expression gets no answer on any device. The message names cause and remedy."""


def unsupported(what: str) -> RefusalError:
    return RefusalError(f"Pinfold's CEL does not support {what}; write the selector without it")
