"""The other end of `shoal train --log wandb`, whose standard input is a socket.

It reads a line of settings, answers with an empty line or with why it cannot log, and then takes the lines of
metrics.jsonl.
"""

import json
import os
import sys

from shoal._wandb import WandBLog


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    try:
        log = WandBLog()
        log.open(settings)
    except Exception as error:  # whatever the client raises is for the user to read
        os.write(sys.stdin.fileno(), f"{' '.join(str(error).split()) or type(error).__name__}\n".encode())
        return
    os.write(sys.stdin.fileno(), b"\n")
    for line in sys.stdin:
        log.log(json.loads(line))
    log.close()


if __name__ == "__main__":
    main()
