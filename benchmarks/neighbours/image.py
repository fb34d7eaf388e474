"""An image with Debian's Redis, PostgreSQL and Python."""

from pathlib import Path

from lab import images
from lab.base_image import debian_root
from lab.programs.cache import cached

NAME = "localhost/servers:lab"
_PACKAGES = ("python3", "redis-server", "postgresql-17")
# For installation scripts, and for PostgreSQL's compiler, which no short query uses.
_LEFT_OUT = ("adduser", "libllvm19", "locales", "postgresql-client-common", "postgresql-common", "ssl-cert")


def archive() -> Path:
    root = debian_root(_PACKAGES, _LEFT_OUT)

    def fill(folder: Path) -> None:
        images.write_images(root.read_bytes(), {NAME: {}}, folder / "image.tar")

    return cached(f"image-{root.parent.name}", fill) / "image.tar"
