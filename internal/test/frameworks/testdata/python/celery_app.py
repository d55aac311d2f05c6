"""An application on Celery, with its default queue."""

import sys

from celery import Celery

import common

app = Celery("mail", broker=common.URL, backend=common.URL)
app.conf.result_expires = None
send_mail = app.task(name="send_mail")(common.send_mail)
sent: dict[int, str] = {}


def add(first: str, end: str) -> None:
    for number in range(int(first), int(end)):
        sent[number] = send_mail.delay(number, common.BODY).id


def found(first: str, end: str) -> int:
    """Counts the tasks, of those that this process has sent, whose result Celery has."""
    return sum(app.AsyncResult(sent[number]).result == common.BODY for number in range(int(first), int(end)))


if sys.argv[1:2] == ["work"]:
    app.worker_main(["worker", "--pool=threads", "--concurrency=2", "--without-gossip", "--without-mingle", *sys.argv[2:]])
else:
    common.answer({"add": add, "found": found})
