"""Runs in the worker, and gives a real runtime's driver the fault that PLANTED names."""

import os
import signal
from pathlib import Path


def wrap(driver):
    build, fault = driver.build, os.environ["PLANTED"]

    def dying(source, constants, settings):
        """At one build of all, which a file counts across the workers."""
        count = Path(os.environ["PLANTED_COUNT"])
        with count.open("a") as file:
            file.write(".")
        if count.stat().st_size == int(os.environ["PLANTED_AT"]):
            os.kill(os.getpid(), signal.SIGSEGV)
        return build(source, constants, settings)

    def stale(source, constants, settings):
        """A build is wrong on any shape but its first."""
        run, shapes = build(source, constants, settings), []

        def again(feeds):
            shapes.append([x.shape for x in feeds.values()])
            return [y if shapes[-1] == shapes[0] else y + 1 for y in run(feeds)]

        return again

    driver.build = {"dying": dying, "stale": stale}[fault]
