"""A pytest plugin that prints each collected test's marks as JSON, before any is deselected."""

import json

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    marks = {
        item.nodeid: {
            "names": [mark.name for mark in item.iter_markers()],
            "runtimes": [name for mark in item.iter_markers("runtime") for name in mark.args],
        }
        for item in items
    }
    print(json.dumps(marks))
    items.clear()
