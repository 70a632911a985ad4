"""Answers requests until its input ends. Each request and each answer is a line of JSON."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from onnx_graft._errors import Error, UsageError
from onnx_graft._measuring.requests import Requests


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", buffering=1)
    # Libraries print too.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(**answer: Any) -> None:
        answers.write("\n" + json.dumps(answer, allow_nan=False) + "\n")

    requests = Requests(Path(sys.argv[1]), lambda share: send(share=share))
    for line in sys.stdin.buffer:
        asked = json.loads(line)
        try:
            send(result=getattr(requests, asked["request"])(**asked["arguments"]))
        except Error as error:
            send(error=error.message, hint=error.hint, is_usage=isinstance(error, UsageError))
        except (MemoryError, OSError) as error:
            send(error=str(error) or "it ran out of memory", hint="", is_usage=False)


if __name__ == "__main__":
    main()
