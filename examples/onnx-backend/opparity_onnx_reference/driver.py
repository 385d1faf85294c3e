import onnx
from onnx.reference import ReferenceEvaluator


def versions():
    return {"onnx": onnx.__version__}


def build(source, constants, settings):
    evaluator = ReferenceEvaluator(constants["model"].tobytes())
    return lambda feeds: evaluator.run(None, feeds)
