"""The `shoal` command that pip installs: it becomes the native program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from shoal import _native


def main() -> NoReturn:
    program = Path(_native.__file__).with_name("shoal")
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], {**os.environ, "SHOAL_PYTHON": sys.executable})


if __name__ == "__main__":
    main()
