"""The layers of `torch.nn`."""

from typing import NamedTuple

from gradlint.analysis.torch.tables.words import words


class Layer(NamedTuple):
    """`op` names the functional form. `parameters` are the constructor's leading ones."""

    op: str
    parameters: tuple[str, ...] = ()
    # Whether it has weights: always, never, or as this argument says.
    weights: bool | str = False
    weights_by_default: bool = True


def _layer(op: str, parameters: str = "", weights: bool | str = False, on: bool = True) -> Layer:
    return Layer(op, tuple(parameters.split()), weights, on)


_NORM = "num_features eps momentum affine track_running_stats"
_REDUCING = "size_average reduce reduction"
_FRACTIONAL = "kernel_size output_size output_ratio return_indices _random_samples"

LAYERS: dict[str, Layer] = {
    "Linear": _layer("linear", "in_features out_features bias", True),
    "LazyLinear": _layer("linear", "out_features bias", True),
    "Bilinear": _layer("bilinear", weights=True),
    "Embedding": _layer("embedding", "num_embeddings embedding_dim", True),
    "EmbeddingBag": _layer("embedding_bag", weights=True),
    "PReLU": _layer("prelu", weights=True),
    "MultiheadAttention": _layer("multi_head_attention", "embed_dim num_heads dropout", True),
    "LayerNorm": _layer(
        "layer_norm", "normalized_shape eps elementwise_affine", "elementwise_affine"
    ),
    "RMSNorm": _layer("rms_norm", "normalized_shape eps elementwise_affine", "elementwise_affine"),
    "GroupNorm": _layer("group_norm", "num_groups num_channels eps affine", "affine"),
    "SyncBatchNorm": _layer("batch_norm", _NORM, "affine"),
    "Dropout": _layer("dropout", "p inplace"),
    "AlphaDropout": _layer("alpha_dropout", "p inplace"),
    "FeatureAlphaDropout": _layer("feature_alpha_dropout", "p inplace"),
    "RReLU": _layer("rrelu", "lower upper inplace"),
    "FractionalMaxPool2d": _layer("fractional_max_pool2d", _FRACTIONAL),
    "FractionalMaxPool3d": _layer("fractional_max_pool3d", _FRACTIONAL),
    "Softmax": _layer("softmax", "dim"),
    "LogSoftmax": _layer("log_softmax", "dim"),
    "ReLU": _layer("relu", "inplace"),
    "ReLU6": _layer("relu6", "inplace"),
    "LeakyReLU": _layer("leaky_relu", "negative_slope inplace"),
    "Hardtanh": _layer("hardtanh", "min_val max_val inplace"),
    "Unfold": _layer("unfold", "kernel_size"),
    "Flatten": _layer("flatten", "start_dim end_dim"),
    "Upsample": _layer("interpolate"),
    "PixelShuffle": _layer("pixel_shuffle", "upscale_factor"),
    "GLU": _layer("glu", "dim"),
    "Identity": _layer("identity"),
    "MSELoss": _layer("mse_loss", _REDUCING),
    "L1Loss": _layer("l1_loss", _REDUCING),
    "SmoothL1Loss": _layer("smooth_l1_loss", _REDUCING),
    "HuberLoss": _layer("huber_loss", "reduction"),
    "KLDivLoss": _layer("kl_div", f"{_REDUCING} log_target"),
    "CrossEntropyLoss": _layer(
        "cross_entropy", "weight size_average ignore_index reduce reduction"
    ),
    "NLLLoss": _layer("nll_loss", "weight size_average ignore_index reduce reduction"),
    "BCELoss": _layer("binary_cross_entropy", f"weight {_REDUCING}"),
    "BCEWithLogitsLoss": _layer("binary_cross_entropy_with_logits", f"weight {_REDUCING}"),
}
for _name in words("GELU Sigmoid Tanh Softplus"):
    LAYERS[_name] = _layer(_name.lower())
for _name in words("ELU SELU CELU SiLU Mish Hardswish Hardsigmoid"):
    LAYERS[_name] = _layer(_name.lower(), "alpha " * (_name in ("ELU", "CELU")) + "inplace")
for _name in words("RNNCell LSTMCell GRUCell"):
    LAYERS[_name] = _layer("rnn", "input_size hidden_size", True)
for _name in ("LSTM", "GRU"):
    LAYERS[_name] = _layer(
        "rnn", "input_size hidden_size num_layers bias batch_first dropout", True
    )
LAYERS["RNN"] = _layer(
    "rnn", "input_size hidden_size num_layers nonlinearity bias batch_first dropout", True
)
for _name, _parameters in {
    "": "d_model nhead num_encoder_layers num_decoder_layers dim_feedforward dropout",
    "Encoder": "encoder_layer",
    "Decoder": "decoder_layer",
    "EncoderLayer": "d_model nhead dim_feedforward dropout",
    "DecoderLayer": "d_model nhead dim_feedforward dropout",
}.items():
    LAYERS[f"Transformer{_name}"] = _layer("transformer", _parameters, weights=True)
for _n in (1, 2, 3):
    LAYERS |= {
        f"Conv{_n}d": _layer(f"conv{_n}d", "in_channels out_channels", True),
        f"LazyConv{_n}d": _layer(f"conv{_n}d", "out_channels", True),
        f"ConvTranspose{_n}d": _layer(f"conv_transpose{_n}d", "in_channels out_channels", True),
        f"BatchNorm{_n}d": _layer("batch_norm", _NORM, "affine"),
        f"InstanceNorm{_n}d": _layer("instance_norm", _NORM, "affine", on=False),
        f"Dropout{_n}d": _layer(f"dropout{_n}d", "p inplace"),
        f"MaxPool{_n}d": _layer(
            f"max_pool{_n}d", "kernel_size stride padding dilation return_indices"
        ),
        f"AvgPool{_n}d": _layer(f"avg_pool{_n}d", "kernel_size stride padding"),
        f"AdaptiveAvgPool{_n}d": _layer(f"adaptive_avg_pool{_n}d", "output_size"),
        f"AdaptiveMaxPool{_n}d": _layer(f"adaptive_max_pool{_n}d", "output_size return_indices"),
    }

CONTAINERS = words("Sequential ModuleList ModuleDict ParameterList ParameterDict")
OPS = frozenset(layer.op for layer in LAYERS.values())

# Where the constructor takes `dtype`, if it does so by position.
DTYPE_POSITIONS = {
    "Linear": 4,
    "LazyLinear": 3,
    "Bilinear": 5,
    "Embedding": 10,
    "PReLU": 3,
    "LayerNorm": 5,
    "RMSNorm": 4,
    "GroupNorm": 5,
    "MultiheadAttention": 10,
    "LSTMCell": 4,
    "GRUCell": 4,
    **{f"Conv{n}d": 10 for n in (1, 2, 3)},
    **{f"ConvTranspose{n}d": 11 for n in (1, 2, 3)},
    **{f"{kind}Norm{n}d": 6 for kind in ("Batch", "Instance") for n in (1, 2, 3)},
}
# Ops of layers with a dropout inside, and its rate unless one is given.
DEFAULT_DROPOUT = {"rnn": 0.0, "multi_head_attention": 0.0, "transformer": 0.1}
# Losses for which it matters whether an activation came before.
TAKES_SCORES = words(
    "cross_entropy nll_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits"
)

# Ops of layers whose float32 weights do not stop a float64 input.
ACCEPTS_ANY_FLOAT = words("rms_norm embedding embedding_bag")
RETURN_TUPLES = words("rnn multi_head_attention")
# Losses that reject float64 input when they hold a float32 `weight`.
WEIGHTED_LOSSES = words("cross_entropy nll_loss")

# Methods of Module that change neither dtype nor mode.
HARMLESS_METHODS = words(
    """__init__ apply zero_grad state_dict load_state_dict requires_grad_ share_memory
    reset_parameters flatten_parameters extra_repr register_forward_hook register_forward_pre_hook
    register_backward_hook register_full_backward_hook"""
)
# An opaque value on which one of these is called is a module.
MODULE_ONLY_METHODS = words("train eval parameters named_parameters load_state_dict")
