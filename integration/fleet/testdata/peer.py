"""The Celery side of the fleet tests: an app, and as a script a monitor."""

import json
import os
import sys
import time

from celery import Celery
from celery.worker.consumer.mingle import Mingle

app = Celery("peer", broker=os.environ["BROKER_URL"])
app.conf.update(
    task_default_queue="python",
    control_queue_exclusive=True,
    event_queue_exclusive=True,
    task_send_sent_event=True,
)


def patient_hello(_, consumer):
    """Replaces that of a starting worker, which gives the others only a second to answer."""
    ask = app.control.inspect(["go@test"], timeout=120, connection=consumer.connection)
    return ask.hello(consumer.hostname, {})


Mingle.send_hello = patient_hello


@app.task(name="py.add")
def add(a, b):
    return a + b


@app.task(name="py.fail")
def fail():
    raise ValueError("bad")


@app.task(name="py.hold")
def hold():
    time.sleep(600)


def monitor():
    """Feeds Celery's receiver into Celery's state, as Flower does, and prints
    that state as a line of JSON after each event."""
    state = app.events.State()

    def show(event):
        state.event(event)
        workers = {
            name: {"alive": w.alive, "software": w.sw_ident, "processed": w.processed}
            for name, w in state.workers.items()
        }
        tasks = {
            uuid: {
                **task.as_dict(),
                "worker": task.worker and task.worker.hostname,
                "root": None,
                "parent": None,
                "children": None,
            }
            for uuid, task in state.tasks.items()
        }
        print(json.dumps({"workers": workers, "tasks": tasks}), flush=True)

    with app.connection() as connection:
        app.events.Receiver(connection, handlers={"*": show}).capture(wakeup=True)


def inspect(worker):
    """Asks for all that Flower's worker page shows."""
    ask = app.control.inspect([worker], timeout=120)
    methods = "stats active_queues registered scheduled active reserved revoked conf"
    print(json.dumps({name: getattr(ask, name)()[worker] for name in methods.split()}))


if __name__ == "__main__":
    {"monitor": monitor, "inspect": inspect}[sys.argv[1]](*sys.argv[2:])
