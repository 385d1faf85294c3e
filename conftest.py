"""Loads the plugin here rather than by an entry point, which would join every pytest run."""

from hypothesis import HealthCheck, settings

from opparity.harness.threads import use_one_thread

use_one_thread()

# A loaded machine must not fail a test.
patient = settings(
    settings.get_profile("default"), deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("quick", patient, max_examples=2)
settings.register_profile("thorough", patient, max_examples=50)
settings.load_profile("quick")

pytest_plugins = ["opparity.harness.plugin.options"]
