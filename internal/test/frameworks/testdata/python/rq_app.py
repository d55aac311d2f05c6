"""An application on RQ, with the queue "mail"."""

import sys

from redis import Redis
from rq import Queue, SimpleWorker

import common

connection = Redis("127.0.0.1", common.PORT)
queue = Queue("mail", connection=connection)


class QuickWorker(SimpleWorker):
    """A worker that does not fork for each job, which would take most of a test's time."""

    def subscribe(self) -> None:
        """Takes no remote commands, since the thread that waits for them can delay the exit by a minute."""


def add(first: str, end: str) -> None:
    queue.enqueue_many([Queue.prepare_data(common.send_mail, (number, common.BODY)) for number in range(int(first), int(end))])


def count(state: str) -> int:
    return queue.count if state == "waiting" else queue.failed_job_registry.count


def retry() -> None:
    for job_id in queue.failed_job_registry.get_job_ids():
        queue.failed_job_registry.requeue(job_id)


if sys.argv[1:2] == ["work"]:
    QuickWorker([queue], connection=connection).work(logging_level="CRITICAL")
else:
    common.answer({"add": add, "count": count, "retry": retry})
