"""The `weft` command, which is a program in the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Become that program."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    os.execv(Path(__file__).parent / "lib" / "weft", ["weft", *sys.argv[1:]])


if __name__ == "__main__":
    main()
