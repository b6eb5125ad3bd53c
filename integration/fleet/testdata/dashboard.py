"""The Celery app that Flower runs with."""

import os

from celery import Celery
from celery.app.control import Control


class PatientControl(Control):
    """Gives a named worker two minutes to reply, where Flower gives it a second."""

    def broadcast(self, command, arguments=None, destination=None, **options):
        if destination:
            options["timeout"] = 120
        return super().broadcast(command, arguments, destination, **options)


app = Celery(
    "dashboard",
    broker=os.environ["BROKER_URL"],
    backend=os.environ["RESULTS_URL"],
    control=PatientControl,
)
app.config_from_object("celeryconfig")


# Flower sets limits only for the tasks that its app has.
@app.task(name="go.double")
def double(n):
    raise NotImplementedError


@app.task(name="go.hold")
def hold():
    raise NotImplementedError
