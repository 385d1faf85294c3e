"""Loads the plugin here rather than by an entry point, which would join every pytest run."""

from opparity.harness.threads import use_one_thread

use_one_thread()

pytest_plugins = ["opparity.harness.plugin.options"]
