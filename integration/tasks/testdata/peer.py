"""The Python side of the tests: tasks for Go to call, and calls of Go's tasks.

`celery -A peer worker` runs the first, and `python peer.py` the second: it reads the
name of a check from each line of stdin, and answers with "ok" or a traceback.
"""

import datetime as dt
import decimal
import json
import math
import os
import sys
import time
import traceback
import uuid

from celery import Celery, chain, chord, group
from celery.exceptions import ChordError, TaskRevokedError

app = Celery("peer", broker=os.environ["BROKER"], backend=os.environ["BACKEND"])
app.config_from_object("celeryconfig")
app.conf.accept_content = ["json"]

SPECIAL = {
    "when": dt.datetime(2027, 1, 2, 3, 4, 5, 6, dt.timezone(dt.timedelta(hours=2))),
    "day": dt.date(2027, 1, 2),
    "id": uuid.UUID("6f1c0b9e-3d52-4a7b-9c11-0e8f5a2d7b43"),
    "price": decimal.Decimal("1.50"),
    "text": "é".encode(),
    "binary": b"\xff\x00",
    "big": 2**100,
    "whole": 2.0,
    "huge": math.inf,
}


def typed(values):
    return {name: (type(value), value) for name, value in values.items()}


@app.task(name="py.add")
def add(x, y):
    return x + y


@app.task(name="py.sum")
def total(numbers):
    return sum(numbers)


@app.task(name="py.fail")
def fail(text):
    raise ValueError(text)


@app.task(name="py.flaky", bind=True)
def flaky(self, succeed_at):
    if self.request.retries + 1 < succeed_at:
        raise self.retry(countdown=0.1, exc=OSError("busy"), max_retries=2)
    return self.request.retries


@app.task(name="py.now")
def now():
    return dt.datetime.now(dt.UTC)


@app.task(name="py.special")
def special(**values):
    assert typed(values) == typed(SPECIAL), values
    return SPECIAL


def go(name, *args, **kwargs):
    return app.signature("go." + name, args, kwargs)


def get(result):
    return result.get(timeout=100)


def raises(kind, result):
    try:
        get(result)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")


def expire():
    raises(TaskRevokedError, go("add", 1, 1).apply_async(expires=0.2))


def check_call():
    assert get(go("add", 2, 3).delay()) == 5
    assert get(go("add", 2, y=4).delay()) == 6
    assert get(go("add", x=1, y=0).apply_async(queue="go")) == 1


def check_failure():
    assert raises(ValueError, go("fail", "bad").delay()).args == ("bad",)
    assert "missing" in str(raises(TypeError, go("add", 1).delay()))


def check_retry():
    assert get(go("job", 3).delay()) == 2
    error = raises(Exception, go("job", 4).delay())
    assert (type(error).__name__, str(error)) == ("TaskError", "busy")


def check_countdown():
    began = time.time()
    assert get(go("now").apply_async(countdown=1.2)).timestamp() >= began + 1.2


def check_compression():
    for method in ("gzip", "bzip2"):
        assert get(go("add", 2, 3).apply_async(compression=method)) == 5


def check_types():
    assert typed(get(go("special", **SPECIAL).delay())) == typed(SPECIAL)
    assert typed(get(go("echo", SPECIAL).delay())) == typed(SPECIAL)
    assert math.isnan(get(go("echo", math.nan).delay()))


def check_chain():
    assert get(chain(go("add", 1, 1), add.s(10), go("add", 100), add.s(0))()) == 112
    raises(ValueError, chain(go("fail", "x"), add.s(1), go("add", 1))())


def check_group():
    assert get(group(go("add", 1, 1), add.s(2, 2), go("add", 3, 3))()) == [2, 4, 6]


def check_chord():
    members = [go("add", 1, 1), add.s(2, 2), go("add", 3, 3)]
    assert get(chord(members, go("echo"))()) == [2, 4, 6]
    assert get(chord([go("add", 1, 1), go("add", 2, 2)], total.s())()) == 6
    fan = group(add.s(1), go("add", 2))
    assert get((go("add", 5, 5) | fan | go("sum") | add.s(100))()) == 123
    failed = chord([go("add", 1, 1), go("fail", "x")], total.s())()
    raises(ChordError, app.AsyncResult(failed.id))


def check_nested_chord():
    steps = go("add", 1, 1) | go("add", 1)
    inner = chord([go("add", 1, 1), go("add", 2, 2)], go("sum"))
    assert get(chord([steps, inner, go("add", 0, 0)], go("echo"))()) == [3, 6, 0]
    later = group(go("add", 1) | go("add", 1), go("add", 5))
    assert get((go("add", 1, 1) | later | go("echo"))()) == [4, 7]
    fanned = go("add", 1, 1) | group(go("add", 1), go("add", 2))
    assert get(chord([fanned, go("add", 0, 0)], go("echo"))()) == [[3, 4], 0]


def check_links():
    linked = add.s(10)
    result = linked.freeze()
    go("add", 1, 1).apply_async(link=linked)
    assert get(result) == 12
    alarm = go("echo")
    result = alarm.freeze()
    failed = go("fail", "x").apply_async(link_error=alarm)
    assert get(result) == failed.id


def check_unsupported():
    error = raises(Exception, go("add", 1, 1).apply_async(serializer="pickle"))
    assert "pickle" in str(error), error
    old = Celery(broker=os.environ["BROKER"], set_as_current=False)
    old.config_from_object("celeryconfig")
    old.conf.task_protocol = 1
    old.send_task("go.add", (1, 1))


def check_routes():
    for name in ("go", "go.a.b", "py.a"):
        app.amqp.router.route({}, name)
    try:
        app.send_task("py.two.words")
    except LookupError:
        return
    raise AssertionError("* crossed a dot")


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            globals()["check_" + line.strip()]()
            answer = "ok"
        except Exception:  # noqa: BLE001 - the Go test reports it
            answer = traceback.format_exc()
        print(json.dumps(answer), flush=True)
