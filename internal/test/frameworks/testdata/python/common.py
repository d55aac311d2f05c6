"""What the Python applications share. The package's doc.go describes how the tests talk to them."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import time_machine

PORT = int(os.environ["REDIS_PORT"])
URL = f"redis://127.0.0.1:{PORT}"
BODY = "x" * 200

if shift := int(os.environ["CLOCK_SHIFT"]):
    time_machine.travel(time.time() + shift).start()


def send_mail(number: int, body: str) -> str:
    """The one job of every application."""
    while Path("stalled").exists():
        time.sleep(0.05)
    if Path("broken").exists():
        raise ConnectionError("the mail server is down")
    with Path("runs").open("a") as runs:
        runs.write(f"{number}\n")
    return body


def answer(verbs: dict[str, Callable[..., object]]) -> None:
    """Answers each line of input with what its verb returns."""
    for line in sys.stdin:
        verb, *words = line.split()
        print("=", verbs[verb](*words), flush=True)
