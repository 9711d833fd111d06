"""Lists the commands."""

import ast
import sys
from pathlib import Path

from xsimgcl_tf.version import __version__

COMMANDS = ("main", "recommend", "evaluate", "export", "erase", "sweep", "report", "benchmark", "reproduce")


def main() -> None:
    print(f"xsimgcl-tf {__version__}")
    if "--version" in sys.argv:
        return
    print("\nRun a command as python -m xsimgcl_tf.COMMAND. Add --help to see its flags.\n")
    for name in COMMANDS:
        source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
        print(f"  {name:<10} {(ast.get_docstring(ast.parse(source)) or '').splitlines()[0]}")
    if set(sys.argv[1:]) - {"-h", "--help"}:
        print(f"\nError: python -m xsimgcl_tf takes no arguments, but got {sys.argv[1]!r}.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
