"""A model's runs on one back end."""

from collections.abc import Sequence

from opparity.harness.dialects.dialect import Program
from opparity.harness.report.wording import counted
from opparity.harness.runtimes.client import Reply
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying.model import ModelFile, Values
from opparity.ops.tensor import Array

REPEATS = 12
"""How often a build runs, since a runtime may keep state or be wrong only now and then."""


class ModelExecutor:
    def __init__(self, model: ModelFile, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self.precision = next((x.case.precision for x in model.layers if x.case.is_narrow), None)

    def of_program(self, program: Program, runs: int = 1, **settings: object) -> Reply:
        if self.precision:
            settings["precision"] = self.precision
        return self.runtime.insist(program, runs=runs, **settings)

    def exposing(self, shown: Sequence[int], **settings: object) -> Reply:
        """Runs the user's file, with these values among its outputs."""
        program = self.model.exposing(shown)
        program = self.model.opened(program) if self.runtime.settings.dynamic else program
        reply = self.of_program(program, REPEATS, fallback=True, **settings)
        if reply.kind == "error":
            raise RuntimeError(reply.message)
        for count in {len(run) for run in reply.runs} - {len(self.model.outputs) + len(shown)}:
            return Reply("refused", message=f"it gives {counted(count, 'output')}, not the model's")
        return reply

    def seen(self, shown: Sequence[int], reply: Reply) -> list[Values]:
        """The inputs and all that the runtime gave, in each run that the reply has."""
        given = self.model.given(shown)
        return [{**dict(zip(given, run, strict=True)), **self.model.fed} for run in reply.runs]

    def outputs(self, seen: Values) -> list[Array]:
        return [seen[value] for _, value in self.model.outputs]
