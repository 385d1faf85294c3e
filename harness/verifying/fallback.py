"""With `--device`: the layers that the device did not compute, and which therefore do not pass."""

from collections.abc import Collection, Iterator, Mapping

from opparity.harness.runtimes.client import Reply
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying.model import ModelFile


def off_device(
    model: ModelFile, runtime: Runtime, on_host: Collection[str], alone: Mapping[int, Reply]
) -> Iterator[tuple[int, str]]:
    """Each such layer, with the reason.

    `on_host` has the names, or else the types, of the layers that the whole model left on the
    processor. Rewrites change names, so each layer's run `alone` is asked too.
    """
    device, varying, folded = runtime.backend.device, set(model.fed), set[int]()
    for index, layer in enumerate(model.layers if device else ()):
        origin, reads, reply = layer.case.origins[0], set(layer.reads), alone.get(index)
        # One with a kernel is left on the processor if it computes a shape.
        is_nameless = origin.type in on_host and not layer.case.outputs[0].is_float
        why = ""
        if reply and runtime.backend.means_declined(reply.message):
            why = runtime.backend.why_declined(reply.message)
        elif origin.name in on_host or is_nameless:
            why = f"not on {device}: the runtime leaves it on the CPU in this model"
        elif reads & folded and not reads & varying:
            why = f"not on {device}: it reads only constants, which the runtime folds on the CPU"
        elif on_host and model.runs_apart and not (reply and reply.kind == "outputs"):
            why = f"not on {device}: part of the model runs on the CPU, and this may be in it"
        if reads & varying:
            varying.update(layer.writes)
        elif why:
            folded.update(layer.writes)
        if why:
            yield index, why
