"""`verify`: a user's own file, weights and input, judged layer by layer against the oracle."""

from opparity.harness.verifying.verification import verify

__all__ = ["verify"]
