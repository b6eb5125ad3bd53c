"""Celery at its fastest with late acks and confirms.

As a worker it prints a line for every hundred tasks that it runs. As a program it
submits so many tasks, and prints a line for every hundred of those.
"""

import itertools
import os
import sys

from celery import Celery

app = Celery("peer", broker=os.environ["BROKER"], backend=os.environ["BACKEND"] or None)
app.config_from_object("celeryconfig")
app.conf.update(
    task_ignore_result=not os.environ["BACKEND"],
    worker_prefetch_multiplier=1000,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)

counter = itertools.count(1)


@app.task(name="empty")
def empty():
    if next(counter) % 100 == 0:
        os.write(1, b"\n")


if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        for n in range(1, int(sys.argv[1]) + 1):
            empty.apply_async(producer=producer)
            if n % 100 == 0:
                os.write(1, b"\n")
