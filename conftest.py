"""Loads the plugin here rather than by an entry point, which would join every pytest run."""

from hypothesis import settings

from opparity.harness.threads import use_one_thread

use_one_thread()

settings.register_profile("quick", max_examples=2, deadline=None)
settings.register_profile("thorough", max_examples=50, deadline=None)
settings.load_profile("quick")

pytest_plugins = ["opparity.harness.plugin.options"]
