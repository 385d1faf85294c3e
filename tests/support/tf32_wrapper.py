"""Runs in the worker, and makes a runtime on the CPU stand in for a GPU that has TF32.

TF32 names the way in which the factors lose their last 13 bits, and GAIN plants a fault.
"""

import os

import numpy as np

WAYS = {"rounded": (0x1000, 13), "cut": (0, 13), "bfloat16": (0x8000, 16)}


def shortened(x):
    half, bits = WAYS[os.environ["TF32"]]
    return ((x.view(np.uint32) + half) >> bits << bits).view(np.float32)


def wrap(driver):
    build, gain = driver.build, np.float32(os.environ["GAIN"])

    def in_tf32(source, constants, settings):
        run = build(source, constants, {k: v for k, v in settings.items() if k != "device"})

        def again(feeds):
            factors = {name: shortened(feeds[name]) for name in ("x0", "x1") if name in feeds}
            return [y * gain for y in run({**feeds, **factors})]

        return again

    driver.build, driver.find_device = in_tf32, lambda settings: ("a stand-in", "none")
