"""The Python side of the tests: a task that records its runs, and a client that builds workflows.

`celery -A canvas worker` runs the task. `python -m canvas` reads a workflow from each
line of stdin, sends it, and answers with one line. fleet_test.go describes the keys in Redis.
"""

import datetime as dt
import functools
import json
import logging
import operator
import os
import sys
import time
import warnings

import redis
from celery import Celery, chain, chord, group, signals

app = Celery("canvas", broker=os.environ["BROKER"], backend=os.environ["BACKEND"])
app.config_from_object("celeryconfig")
db = redis.Redis.from_url(os.environ["BACKEND"])
warnings.simplefilter("ignore")


class Turn:
    """What this process has done for the task that it runs, or the workflow that it sends."""

    def __init__(self):
        self.records = []
        self.unsent = 0  # messages that were counted and have not left
        self.names = None  # only the client collects them
        self.broken = False


turn = Turn()


def finish(trial):
    global turn
    done, turn = turn, Turn()
    with db.pipeline(transaction=False) as pipe:
        for record in done.records:
            pipe.rpush("records:" + trial, json.dumps(record))
        if pipe.decrby("open:" + trial, 1 + done.unsent).execute()[-1] == 0:
            db.rpush("rest:" + trial, 1)


@app.task(name="step", bind=True)
def step(self, *args, trial, name, fail=False):
    request = self.request
    route = request.delivery_info
    left = 0
    if request.expires:
        left = dt.datetime.fromisoformat(request.expires).timestamp() - time.time()
    marks = {k: v for k, v in (request.headers or {}).items() if k.startswith("mark")}
    hard, soft = request.timelimit or (None, None)
    options = {
        "queue": route["exchange"].removesuffix(".in") or route["routing_key"],
        "priority": route["priority"] or 0,
        "countdown": 1 if request.eta else 0,
        "expires": round(left / 1000) * 1000,
        "time_limit": int(hard or 0),
        "soft_time_limit": int(soft or 0),
        "headers": marks or None,
    }
    member_of = request.group if request.chord else ""
    turn.records.append(
        {
            "id": request.id,
            "name": name,
            "args": args,
            "options": options,
            "chord": member_of,
        }
    )
    if fail:
        raise ValueError(name)
    return [name, *args]


def collect_names(value):
    if isinstance(value, dict):
        if value.get("task") == "step" and "task_id" in value["options"]:
            turn.names[value["options"]["task_id"]] = value["kwargs"]["name"]
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for item in value:
            collect_names(item)


@signals.before_task_publish.connect
def count_message(body, **_):
    db.incr("open:" + body[1]["trial"])
    turn.unsent += 1
    if turn.names is not None:
        collect_names(body[2])


@signals.after_task_publish.connect
def message_left(**_):
    turn.unsent -= 1


@signals.task_postrun.connect
def after_run(kwargs, **_):
    # An error in Celery's own code passes this signal first, and fails the task afterwards.
    if error := sys.exc_info()[1]:
        turn.records.append({"complaint": repr(error)})
        turn.broken = True
    else:
        finish(kwargs["trial"])


@signals.task_failure.connect
def after_failure(kwargs, **_):
    if turn.broken:
        finish(kwargs["trial"])


@signals.task_revoked.connect
def after_revoke(request, **_):
    finish(request.kwargs["trial"])


class Complaints(logging.Handler):
    """Records why Celery fails a chord, unless a member's failure is the reason."""

    def emit(self, record):
        if "ValueError('t" not in (message := record.getMessage()):
            turn.records.append({"complaint": message})


@signals.setup_logging.connect
def setup_logging(**_):
    logging.getLogger("celery.backends").addHandler(Complaints(logging.ERROR))
    logging.getLogger("celery.app.trace").setLevel(logging.CRITICAL)
    logging.getLogger().addHandler(logging.NullHandler())


def build(node, trial):
    parts = [build(part, trial) for part in node.get("steps", [])]
    if node["kind"] == "task":
        kwargs = {"trial": trial, "name": node["name"], "fail": node.get("fail", False)}
        signature = step.signature(node.get("args", []), kwargs)
    elif node["kind"] == "group":
        signature = group(parts)
    elif node["kind"] == "chord":
        signature = chord(parts, build(node["body"], trial))
    elif node.get("operator"):
        signature = functools.reduce(operator.or_, parts)
    else:
        signature = (
            chain(*parts, **node.get("options", {}))
            if node.get("keywords")
            else chain(*parts)
        )
    if node.get("immutable"):
        signature.set(immutable=True)
    signature.set(**node.get("options", {}))
    if "link" in node:
        signature.link(build(node["link"], trial))
    if "link_error" in node:
        errback = build(node["link_error"], trial)
        # A Celery worker calls a chain here as a function, and fails. Within a group it sends it.
        signature.link_error(
            group([errback]) if errback.subtask_type == "chain" else errback
        )
    return signature


def send(trial, workflow):
    answer = {}
    turn.names = answer["names"] = {}
    db.incr("open:" + trial)
    try:
        answer["result"] = build(workflow, trial).apply_async().as_tuple()
    except Exception as error:  # noqa: BLE001 - the Go test reports it
        answer["refused"] = repr(error)
    finish(trial)
    return answer


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(send(**json.loads(line))), flush=True)
