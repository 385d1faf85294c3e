"""A harmless request that takes the paths which most share, for the parent of ncnn's forks."""

from types import ModuleType

import numpy as np

SOURCE = """7767517
5 5
Input x 0 1 x 2=8 1=2 0=5
MemoryData w 0 1 w 0=5
BinaryOp y 2 1 x w y 0=0
Input u 0 1 u 1=8 0=5
ReLU v 1 1 u v 0=5.0e-01
"""
FEEDS = {"x": (2, 8, 2, 5), "u": (1, 8, 5)}


def wrap(driver: ModuleType) -> None:
    outputs = [{"blob": y, "layout": x, "shape": x} for y, x in zip("yv", FEEDS.values())]
    request = {"key": "", "source": SOURCE, "settings": {"outputs": outputs}}
    arrays = [np.zeros(20, np.uint8), *(np.ones(shape, np.float32) for shape in FEEDS.values())]
    vars(driver)["WARM_UP"] = {**request, "constants": ["weights"], "feeds": list(FEEDS)}, arrays
