"""The scheduler of a crawler on scrapy-redis. It downloads nothing: a request that is taken counts as run."""

import sys
import time

from redis import Redis
from scrapy import Request, Spider
from scrapy.settings import Settings
from scrapy_redis.scheduler import Scheduler

import common

spider = Spider("shop")
spider.settings = Settings({"REDIS_URL": common.URL})
scheduler = Scheduler(Redis("127.0.0.1", common.PORT), persist=True)
scheduler.stats = None
scheduler.open(spider)


def add(first: str, end: str) -> int:
    """Returns how many of the pages were new."""
    pages = (Request(f"data:,{number}", meta={"number": number}) for number in range(int(first), int(end)))
    return sum(scheduler.enqueue_request(page) for page in pages)


def work() -> None:
    while True:
        if request := scheduler.next_request():
            common.send_mail(request.meta["number"], common.BODY)
        else:
            time.sleep(0.05)


if sys.argv[1:2] == ["work"]:
    work()
else:
    common.answer({"add": add})
