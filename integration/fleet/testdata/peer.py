"""The Celery side of the fleet tests: an app, and as a script a monitor."""

import json
import os
import sys
import time
import uuid
from decimal import Decimal

from celery import Celery
from celery.worker.consumer.mingle import Mingle
from kombu.matcher import match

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


@app.task(name="go.double")
def double(n):
    """Commands about a task need a name that both kinds of worker have."""
    return 2 * n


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


def loosely():
    """Sends commands in forms that only Python's lack of type checks allows, and
    prints the replies of both workers to each."""
    task = {"task_name": "go.double"}
    commands = [
        *(
            ("revoke", {"task_id": "x", "terminate": t})
            for t in (0, 1, 0.0, "", "no", None, [], [0])
        ),
        *(("revoke", {"task_id": ids}) for ids in (None, "", [], ("x", "y"))),
        ("revoke", {"task_id": uuid.uuid4(), "terminate": 1, "signal": 9}),
        ("revoke", {"task_id": "x", "queue": 7, "n": "unused", "hard": []}),
        ("terminate", {"task_id": "x", "signal": None}),
        *(("query_task", {"ids": ids}) for ids in ("x", [], ["x", 7], uuid.uuid4())),
        *(
            ("rate_limit", {**task, "rate_limit": rate})
            for rate in (
                True,
                2.5,
                "7",
                "7/",
                " 1_0 /m",
                "1e2/h",
                ".5/s",
                "inf",
                "",
                False,
                [],
                None,
            )
        ),
        *(
            ("time_limit", {**task, "hard": limit, "soft": limit})
            for limit in (
                1,
                "1.5",
                Decimal("2.5"),
                True,
                float("inf"),
                10**30,
                "",
                False,
                None,
            )
        ),
        *(
            ("autoscale", bounds)
            for bounds in ({}, {"max": None, "min": True}, {"max": 2.0})
        ),
        *((grow, {"n": n}) for n in (True, 0) for grow in ("pool_grow", "pool_shrink")),
        ("cancel_consumer", {"queue": "absent", "n": {}}),
        ("registered", {"taskinfoitems": "name", "builtins": 1}),
        ("active", {"safe": 1}),
        ("conf", {"with_defaults": 0}),
        *(
            (f"dump_{name}", {})
            for name in ("active", "conf", "reserved", "revoked", "schedule", "tasks")
        ),
    ]
    for method, arguments in commands:
        python = "scaling@test" if method == "autoscale" else "py@test"
        replies = app.control.broadcast(
            method, arguments, ["go@test", python], reply=True, timeout=120
        )
        refusals = {
            name: r.get("error") if isinstance(r, dict) else None
            for reply in replies
            for name, r in reply.items()
        }
        print(
            json.dumps(
                {
                    "command": f"{method} {arguments}",
                    "python": refusals[python],
                    "go": refusals["go@test"],
                }
            )
        )


def addressees(*patterns):
    """Prints whether Python takes each MATCHER:PATTERN to mean the worker go[1]@a/b."""
    print(json.dumps([bool(match("go[1]@a/b", p[5:], p[:4])) for p in patterns]))


if __name__ == "__main__":
    {
        "monitor": monitor,
        "inspect": inspect,
        "loosely": loosely,
        "addressees": addressees,
    }[sys.argv[1]](*sys.argv[2:])
