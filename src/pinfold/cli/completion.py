"""Completion: `pinfold completion` for shells, and `kubectl_complete-pinfold` for `kubectl pinfold`."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Literal

from pinfold.cli.main import COMPLETE, KUBECTL_FLAGS, build_app, command_first
from pinfold.cli.program import run_program

if TYPE_CHECKING:
    from cyclopts import App

# kubectl's directives, which say whether the shell may offer file names when nothing else fits.
_FILES, _NO_FILES = ":0", ":4"
_PATHS = ("FILE", "FILES", "DIR", "PATH")
# bash splits words at `=`, `:` and `@`, which most contexts have in their names. This mends all but the last.
_WHOLE_WORDS = r"""
_pinfold_whole_words() {
  local rest=$COMP_LINE i
  local -a whole=() pieces=()
  for ((i = 0; i <= COMP_CWORD; i++)); do
    if [[ $rest == [[:space:]]* ]] && ((i)); then
      whole+=("$(printf %s "${pieces[@]}")")
      pieces=()
    fi
    pieces+=("${COMP_WORDS[i]}")
    rest=${rest#*"${COMP_WORDS[i]}"}
  done
  COMP_WORDS=("${whole[@]}" "${pieces[@]}")
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  _pinfold "$@"
}
complete -F _pinfold_whole_words pinfold"""
# cyclopts registers nothing with zsh, and knows neither `--flag=value` nor flags before the command there.
# The last line serves a file `_pinfold` in $fpath.
_PLAIN_WORDS = r"""
_pinfold_plain_words() {
  local -a before=()
  local word at=1
  for word in "${(@)words[2,CURRENT-1]}"; do
    case $word in
      --*=true|--*=false) before+=("${word%%=*}") ;;
      --*=*) before+=("${word%%=*}" "${word#*=}") ;;
      *) before+=("$word") ;;
    esac
  done
  while [[ $before[at] == -* ]]; do
    [[ $before[at] == (-A|--all-namespaces) ]] && ((at += 1)) || ((at += 2))
  done
  ((at <= $#before)) && before=("$before[at]" "${(@)before[1,at-1]}" "${(@)before[at+1,-1]}")
  words=("$words[1]" "${(@)before}" "${(@)words[CURRENT,-1]}")
  CURRENT=$(($#before + 2))
  _cyclopts_pinfold "$@"
}
compdef _pinfold_plain_words pinfold
if [[ $funcstack[1] == _pinfold ]]; then _pinfold_plain_words "$@"; fi"""
_ENDINGS = {"bash": _WHOLE_WORDS, "zsh": _PLAIN_WORDS}


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    # Its help is a docstring, since `main` must be running before cyclopts loads.
    """
    Args:
        shell: The shell.
    """
    print(build_app().generate_completion(prog_name="pinfold", shell=shell))
    print(_ENDINGS.get(shell, ""))


def main() -> None:
    run_program(_print_candidates)


def _print_candidates() -> int:
    print(*complete(sys.argv[1:] or [""]), sep="\n")
    return 0


def complete(words: Sequence[str]) -> list[str]:
    """The candidates for the last word, each with its help after a tab, and then the directive."""
    *typed, partial = words
    app = build_app()
    commands = [name for name in app if not name.startswith("-")]
    typed = command_first(typed)
    if typed and typed[0] in commands:
        candidates, directive = _in_command(app[typed[0]], typed[-1], partial)
        candidates = candidates or _names(app, [*typed, partial])
    elif typed[-1:] == ["--kubeconfig"]:
        candidates, directive = [], _FILES
    elif not typed or (typed[0].startswith("-") and typed[-1] not in KUBECTL_FLAGS):
        candidates, directive = commands, _NO_FILES
    else:
        candidates, directive = [], _NO_FILES
    # Of `--flag=value`, the shell completes only the value.
    start = partial.partition("=")[2] if partial.startswith("-") and "=" in partial else partial
    return [*(one for one in candidates if one.startswith(start)), directive]


def _names(app: "App", words: Sequence[str]) -> list[str]:
    """What the shells' own scripts are told."""
    with redirect_stdout(io.StringIO()) as answer:
        app([COMPLETE, *words])
    return answer.getvalue().partition("\x1fbegin\n")[2].splitlines()


def _in_command(command: "App", previous: str, partial: str) -> tuple[list[str], str]:
    arguments = [one for one in command.assemble_argument_collection(parse_docstring=False) if one.show]
    flag, equals, _ = partial.partition("=")
    if partial.startswith("-") and not equals:
        flags = (
            f"{name}\t{one.parameter.help or ''}"
            for one in arguments
            for name in one.names
            if name.startswith("-") and name not in one.negatives
        )
        return list(flags), _NO_FILES
    flag = flag if partial.startswith("-") else previous
    takers = [one for one in arguments if flag in one.names and not one.is_flag()]
    if not (takers := takers or [one for one in arguments if one.index == 0]):
        return [], _NO_FILES
    is_path = (takers[0].parameter.metavar or takers[0].name) in _PATHS
    return list(takers[0].get_choices() or ()), _FILES if is_path else _NO_FILES
