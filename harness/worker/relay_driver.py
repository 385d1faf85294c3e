"""Builds a function of Relay operators with the graph executor."""

from __future__ import annotations

import re
from typing import Any, Callable

import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.ir import diagnostics


def versions() -> dict[str, str]:
    return {"tvm": tvm.__version__, "llvm": tvm.support.libinfo()["LLVM_VERSION"]}


def compile_module(module: Any, params: dict[str, Any], target: str) -> Any:
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(module, target=target, params=params)
    return graph_executor.GraphModule(library["default"](tvm.device(target)))


def compile_without(module: Any, params: dict[str, Any], target: str, passes: list[str]) -> Any:
    # The target's model is only a label. It keeps these builds apart in the cache.
    labelled = re.sub(r" -model=\S+", "", target) + f" -model=without-{'-'.join(passes)}"
    with tvm.transform.PassContext(opt_level=3, disabled_pass=passes):
        library = relay.build(module, target=labelled, params=params)
    return graph_executor.GraphModule(library["default"](tvm.device(target)))


def raise_diagnostics(context: Any) -> None:
    """By default the reason goes to the terminal, and the exception only says to look there."""
    errors = [
        d.message for d in context.diagnostics if d.level <= diagnostics.DiagnosticLevel.ERROR
    ]
    if errors:
        raise TypeError(" ".join(str(errors[0]).split()))


def as_module(variables: dict[str, Any], outputs: list[Any]) -> Any:
    body = outputs[0] if len(outputs) == 1 else relay.Tuple(outputs)
    return tvm.IRModule.from_expr(relay.Function(list(variables.values()), body))


def build(
    source: str, constants: dict[str, Any], settings: dict[str, Any], rewrite: Any = None
) -> Callable[..., Any]:
    diagnostics.override_renderer(raise_diagnostics)
    scope = {"relay": relay}
    exec(source, scope)
    types = settings["types"]
    variables = {name: relay.var(name, shape=s, dtype=d) for name, (s, d) in types.items()}
    outputs = scope["model"](**variables)
    module = (rewrite or as_module)(variables, outputs)
    if "without" in settings:
        executor = compile_without(module, constants, settings["target"], settings["without"])
    else:
        executor = compile_module(module, constants, settings["target"])

    def run(feeds: dict[str, Any]) -> list[Any]:
        # Unlike run(**feeds), this does not pass over a misspelt name.
        for name, value in feeds.items():
            executor.set_input(name, value)
        executor.run()
        return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

    return run


def differentiate(
    source: str, constants: dict[str, Any], settings: dict[str, Any]
) -> Callable[..., Any]:
    """Its gradients are results, which do not accumulate."""

    def backward(variables: dict[str, Any], outputs: list[Any]) -> Any:
        infer, terms = relay.transform.InferType(), []
        for y, name in zip(outputs, settings["cotangents"]):
            if name:
                shape, dtype = settings["cotangent_types"][name]
                variables[name] = relay.var(name, shape=shape, dtype=dtype)
                terms.append(y * variables[name])
        # The norms have no gradient of their own, but their parts have.
        module = infer(relay.transform.SimplifyInference()(infer(as_module(variables, terms))))
        both = relay.transform.gradient(module["main"], mode="first_order")
        places = map(list(variables).index, settings["gradients"])
        gradients = [relay.TupleGetItem(relay.TupleGetItem(both.body, 1), at) for at in places]
        module = tvm.IRModule.from_expr(relay.Function(both.params, relay.Tuple(gradients)))
        return relay.transform.ToGraphNormalForm()(module)

    if "conv2d" in source:
        # That pass rejects the convolution by which every weight's gradient is computed.
        settings = {**settings, "without": [*settings.get("without", ()), "AlterOpLayout"]}
    run = build(source, constants, settings, backward)
    return lambda feeds: (run(feeds) for _ in range(2))
