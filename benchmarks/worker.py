"""Runs one engine for a benchmark. Reads requests and writes replies as JSON Lines.

The first request names a function and its arguments. That function returns the handler that each
later request calls. This file also runs in the peers' environment, which has no keras_bert.
"""

import json
import os
import pkgutil
import sys


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Keep what engines print out of the replies.
    arguments = json.loads(sys.stdin.readline())
    handle_request = pkgutil.resolve_name(arguments.pop("function"))(**arguments)
    print("null", file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps(handle_request(**json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
