"""Builds a release of the commit that is checked out. Nothing is published."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from lab.artifacts.bill import write_bill
from lab.artifacts.identity import identify, require_commit
from lab.artifacts.image import Builder
from lab.artifacts.packages import write_chart, write_checksums, write_wheel
from lab.errors import LabError
from lab.isolation.workspace import CHECKOUT
from lab.progress import say
from lab.release import source_of


def build(source: Path, dist: Path, builder: Builder, image: str, tag: str = "", platforms: str = "") -> Path:
    """Return the version's folder in `dist`. It is whole, or as it was."""
    identity = identify(source, image, tag)
    architectures = builder.architectures(platforms)
    dist.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=dist, prefix=".") as scratch:
        folder = Path(scratch, identity.stem)
        folder.mkdir()
        say(f"Packaging {identity.stem}")
        write_wheel(source, folder)
        write_chart(source, identity, folder)
        for arch in architectures:
            archive = folder / f"{identity.stem}-image-{arch}.tar"
            say(f"Building {identity.image} for {arch}")
            builder.write(source, identity.image, arch, archive)
            say("Listing what is in it")
            write_bill(source, identity, archive)
        write_checksums(folder)
        shutil.rmtree(dist / folder.name, ignore_errors=True)
        return folder.rename(dist / folder.name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make release", description=__doc__)
    parser.add_argument("--image", required=True)
    parser.add_argument("--builder", required=True)
    parser.add_argument("--tag", default="")
    parser.add_argument("--platforms", default="")
    parser.add_argument("flags", nargs="*", help="for the builder")
    given = parser.parse_args()
    try:
        require_commit(CHECKOUT, given.tag)
        builder = Builder(given.builder, given.flags)
        folder = build(source_of("HEAD"), CHECKOUT / "dist", builder, given.image, given.tag, given.platforms)
    except LabError as error:
        sys.exit(str(error))
    print(*sorted(file.relative_to(CHECKOUT) for file in folder.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
