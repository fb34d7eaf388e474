"""`pinfold completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from pinfold.cli.main import build_app


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="The shell.")], /) -> None:
    print(build_app().generate_completion(prog_name="pinfold", shell=shell))
