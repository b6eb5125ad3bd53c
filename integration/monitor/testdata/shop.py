"""A Celery application with its own queue, which sends no task events until asked."""

import os

from celery import Celery

app = Celery("shop", broker=os.environ["AMQPROUTE_URL"])
app.conf.update(
    task_default_queue="python",
    control_queue_exclusive=True,
    event_queue_exclusive=True,
)


@app.task(name="py.divide")
def divide(a, b):
    return a / b
