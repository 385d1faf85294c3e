"""Every field that a layer may have. Protobuf refuses a whole file for one that it lacks."""

import difflib
from collections.abc import Iterator, Mapping

from opparity.harness.formats.prototxt.schema import BLOCKS, FORK_BLOCKS, Refused, blocks_of
from opparity.harness.formats.prototxt.syntax import Field, Message, Quoted
from opparity.ops.tensor import OutOfScope

Names = Mapping[str, bool]
"""A message's fields, and whether each may repeat."""


class Foreign(OutOfScope):
    """The layer is written for a fork, and what it computes there is not known."""

    def __init__(self, reason: str, keeps_shape: bool) -> None:
        super().__init__(reason)
        self.keeps_shape = keeps_shape
        """Whether the tops are shaped as Caffe 1.0 would shape them."""


def _names(words: str) -> Names:
    return {word.removesuffix("*"): word.endswith("*") for word in words.split()}


_FILLERS = "weight_filler bias_filler"
_TRANSFORM = "scale mean_file crop_size mirror"
_FILLER = "type value min max mean std sparse variance_norm"
_RULE = "phase min_level max_level stage* not_stage*"
_BESIDES_BLOCKS = {
    **dict.fromkeys(("weight_filler", "bias_filler", "filler", "data_filler"), _FILLER),
    **dict.fromkeys(("include", "exclude"), _RULE),
    **dict.fromkeys(
        (f"{name}_param" for name in ("lrn", "pooling", "relu", "sigmoid", "softmax", "tanh")),
        "engine",
    ),
    "shape": "dim*",
    "param": "name share_mode lr_mult decay_mult",
    "blobs": "shape data* diff* double_data* double_diff* num channels height width",
    "accuracy_param": "top_k axis ignore_label",
    "argmax_param": "out_max_val top_k axis",
    "bias_param": "filler",
    "contrastive_loss_param": "margin legacy_version",
    "convolution_param": f"engine {_FILLERS}",
    "data_param": f"source batch_size rand_skip backend force_encoded_color prefetch {_TRANSFORM}",
    "dummy_data_param": "data_filler* shape* num* channels* height* width*",
    "eltwise_param": "stable_prod_grad",
    "embed_param": _FILLERS,
    "hdf5_data_param": "source batch_size shuffle",
    "hdf5_output_param": "file_name",
    "hinge_loss_param": "norm",
    "image_data_param": "source batch_size rand_skip shuffle new_height new_width is_color "
    f"root_folder {_TRANSFORM}",
    "infogain_loss_param": "source axis",
    "inner_product_param": _FILLERS,
    "input_param": "shape*",
    "memory_data_param": "batch_size channels height width",
    "norm_param": "scale_filler",
    "parameter_param": "shape",
    "prelu_param": "filler",
    "python_param": "module layer param_str share_in_parallel",
    "recurrent_param": f"num_output debug_info expose_hidden {_FILLERS}",
    "scale_param": "filler bias_filler",
    "spp_param": "pyramid_height pool engine",
    "transform_param": f"mean_value* force_color force_gray {_TRANSFORM}",
    "window_data_param": "source batch_size fg_threshold bg_threshold fg_fraction context_pad "
    f"crop_mode cache_images root_folder {_TRANSFORM}",
}
MESSAGES: Mapping[str, Names] = {
    block: {name: default == () for name, (_, default) in BLOCKS.get(block, {}).items()}
    | dict(_names(_BESIDES_BLOCKS.get(block, "")))
    for block in (*BLOCKS, *_BESIDES_BLOCKS)
}
"""By the name of the field that holds the message."""

_IN_EVERY_SYNTAX = "name type bottom* top* loss_weight* param* blobs* include* exclude*"
LAYER = {
    **_names(f"{_IN_EVERY_SYNTAX} phase propagate_down*"),
    **{name: False for name in MESSAGES if name.endswith("_param") and name not in FORK_BLOCKS},
}
_OLD_BLOCKS = (
    "accuracy argmax concat contrastive_loss convolution data dropout dummy_data eltwise exp "
    "hdf5_data hdf5_output hinge_loss image_data infogain_loss inner_product loss lrn memory_data "
    "mvn pooling power relu sigmoid slice softmax tanh threshold transform window_data"
)
OLD_LAYER = {
    **_names(f"{_IN_EVERY_SYNTAX} layer blobs_lr* weight_decay* blob_share_mode*"),
    **{f"{name}_param": False for name in _OLD_BLOCKS.split()},
}
STRINGS = ("name", "type", "bottom", "top")

_OLD_TYPES = (
    "AbsVal Accuracy ArgMax BNLL Concat ContrastiveLoss Convolution Data Deconvolution Dropout "
    "DummyData Eltwise EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col ImageData "
    "InfogainLoss InnerProduct LRN MemoryData MultinomialLogisticLoss MVN Pooling Power ReLU "
    "Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split TanH Threshold "
    "WindowData"
)
_LATER_TYPES = (
    "BatchNorm BatchReindex Bias Crop ELU Embed Filter Input Log LSTM LSTMUnit Parameter PReLU "
    "Python Reduction Reshape RNN Scale SPP Tile"
)
OLD_TYPES = frozenset(_OLD_TYPES.split())
TYPES = OLD_TYPES.union(_LATER_TYPES.split())
"""Those of Caffe 1.0."""

_FIELDS_OF_FORKS = {
    "the SSD fork": "resize_param noise_param distort_param expand_param emit_constraint crop_h "
    "crop_w annotated_data_param",
    "the Fast R-CNN fork": "scale_train",
    "the SegNet fork": "sample_weights_test class_weighting weight_by_label_freqs",
    "the R-FCN fork": "pre_fixed_normalizer",
    "the DeepLab fork": "hole",
    "forks for 3-D data": "kernel_d stride_d pad_d kernel_depth temporal_stride temporal_pad",
    "forks that quantise": "quantization_param",
    "NVIDIA's fork": "forward_type backward_type forward_math backward_math scale_bias "
    "scale_filler cudnn_convolution_algo_seeker conv_algos_override",
}
FORK_OF = {name: fork for fork, names in _FIELDS_OF_FORKS.items() for name in names.split()}
RESHAPING_FORKS = ("the DeepLab fork", "forks for 3-D data")


def check(layer_type: str, layer: Message, *, is_old: bool = False) -> None:
    """Raises `Refused` for a layer that no Caffe would read, and `Foreign` for a fork's."""
    own = dict.fromkeys(blocks_of(layer_type), False)
    names = OLD_LAYER if is_old else {**LAYER, **own}
    strangers = list(_strangers(layer, names))
    for field, known in strangers:
        if layer_type in TYPES and field.name not in FORK_OF:
            close = difflib.get_close_matches(field.name[:40], known, n=1)
            hint = f"; is it {close[0]}?" if close else ""
            raise Refused(f"{_lacks(field)}, so it refuses the file{hint}")
    if strangers:
        forks = [FORK_OF.get(field.name, "a fork") for field, _ in strangers]
        reason = f"{_lacks(strangers[0][0])}; it belongs to {forks[0]}"
        raise Foreign(reason, keeps_shape=not set(forks) & {*RESHAPING_FORKS, "a fork"})
    if is_old and layer_type not in OLD_TYPES:
        raise Foreign(f"Caffe 1.0's old syntax has no layer type {layer_type}", keeps_shape=True)


def check_quotes(layer: Message, *, is_old: bool) -> None:
    """The old syntax has its types as an enum."""
    for field in (field for name in STRINGS for field in layer.all(name)):
        is_string = not (is_old and field.name == "type")
        if isinstance(field.text, Quoted) != is_string:
            needs = "needs quotes" if is_string else "takes no quotes in a `layers` block"
            raise Refused(f"{field.name} on line {field.line} {needs}, so Caffe refuses the file")


def _lacks(field: Field) -> str:
    return f"Caffe 1.0 has no field {field.name[:40]} (line {field.line})"


def _strangers(message: Message, names: Names) -> Iterator[tuple[Field, Names]]:
    """Each unknown field, with the names that its place allows."""
    seen = set()
    for field in message.fields:
        if field.name not in names:
            yield field, names
        elif field.name in seen and not names[field.name]:
            raise Refused(f"{field.name} is given again on line {field.line}; Caffe takes it once")
        elif field.name in MESSAGES and isinstance(field.value, Message):
            yield from _strangers(field.value, MESSAGES[field.name])
        seen.add(field.name)
