"""The tokens by which a container proves its grants."""

import hashlib
import hmac


def token(secret: str, index: int) -> str:
    return hashlib.sha256(f"{secret}/{index}".encode()).hexdigest()[:32]


def is_token(presented: str, real: str) -> bool:
    return bool(real) and hmac.compare_digest(presented.encode(errors="replace"), real.encode())
