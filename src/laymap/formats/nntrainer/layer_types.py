"""The table of NNTrainer's layer types."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType

from laymap.formats.nntrainer import values, weighted, weightless, windows
from laymap.formats.nntrainer.rule import Rule
from laymap.formats.nntrainer.values import (
    Parser,
    activation,
    any_axis,
    axis,
    boolean,
    element_type,
    list_of,
    natural,
    one_of,
    positive,
    real,
)
from laymap.formats.nntrainer.weightless import like_each, like_first


def _keys(**parsers: Parser) -> dict[str, Parser]:
    return parsers


def _all(parser: Parser, keys: str) -> dict[str, Parser]:
    return dict.fromkeys(keys.split(), parser)


COMMON_KEYS = (
    _all(boolean, "trainable flatten distribute packed")
    | _all(real, "clip_grad_by_norm loss_scale")
    | _keys(input_layers=list_of(values.connection), input_shape=list_of(values.shape))
    | _keys(activation=activation, weight_dtype=element_type)
    | _keys(shared_from=values.layer_name, engine=str)
)

_PAIR = list_of(positive, 2)
_ANY = (1, None)

_DECAY = _all(real, "weight_decay bias_decay")
_TRAINED = (
    _DECAY
    | _all(boolean, "disable_bias print")
    | _all(str, "weight_initializer bias_initializer weight_regularizer")
    | _keys(weight_regularizer_constant=real)
)
_DENSE = _TRAINED | _all(positive, "unit lora_rank lora_alpha")
_FILTERS = _TRAINED | _keys(filters=positive, padding=values.padding)
_CONV1D = _FILTERS | _all(list_of(positive, 1), "kernel_size stride dilation")
_CONV2D = _FILTERS | _all(_PAIR, "kernel_size stride dilation")
_NORM = _DECAY | _keys(epsilon=real, gamma_initializer=str, beta_initializer=str)
_BATCH_NORM = (
    _NORM
    | _keys(axis=axis, momentum=real)
    | _all(str, "moving_mean_initializer moving_variance_initializer")
)
_STATE = _TRAINED | _keys(unit=positive, integrate_bias=boolean, hidden_state_activation=activation)
_RNN = _STATE | _keys(dropout_rate=real)
_LSTM = _RNN | _keys(recurrent_activation=activation)
_GRU = _LSTM | _keys(reset_after=boolean)
_ZONEOUT = (
    _STATE
    | _keys(recurrent_activation=activation, max_timestep=positive, timestep=natural, test=boolean)
    | _all(real, "hidden_state_zoneout_rate cell_state_zoneout_rate")
)
_SEQUENCE = _keys(return_sequences=boolean)
_TWO_WAY = _SEQUENCE | _keys(bidirectional=boolean, max_timestep=positive)
_HEADS = (
    _TRAINED
    | _all(positive, "num_heads projected_key_dim projected_value_dim output_shape")
    | _keys(dropout_rate=real, average_attention_weight=boolean)
    | _keys(return_attention_weight=one_of("none before after"))
)
_MOL = _TRAINED | _all(positive, "unit mol_k")
_BARE = _TRAINED | _keys(
    dim=values.dimensions, weight_name=values.identifier, tensor_dtype=element_type
)
_POOLING = _keys(
    pooling=one_of("max average global_max global_average"), padding=values.padding
) | _all(_PAIR, "pool_size stride")
_RESHAPE = _keys(target_shape=values.shape)
_UPSAMPLE = _keys(upsample=one_of("nearest bilinear"), kernel_size=_PAIR)
_OPERATION = _keys(print=boolean, inplace=boolean, inplace_direction=str)
_SLICE = _OPERATION | _keys(axis=axis) | _all(positive, "start_index end_index")


def _alike(types: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(types.split(), rule)


RULES: Mapping[str, Rule] = MappingProxyType(
    {
        "fully_connected": Rule(weighted.fully_connected, _DENSE),
        "conv1d": Rule(windows.conv1d, _CONV1D),
        "conv2d": Rule(windows.conv2d, _CONV2D),
        "conv2dtranspose": Rule(windows.conv2d_transpose, _CONV2D, dtype="FP32"),
        "batch_normalization": Rule(weighted.batch_normalization, _BATCH_NORM),
        "layer_normalization": Rule(weighted.layer_normalization, _NORM | {"axis": list_of(axis)}),
        "embedding": Rule(weighted.embedding, _TRAINED | _all(positive, "in_dim out_dim")),
        "rnn": Rule(partial(weighted.recurrent, 1), _RNN | _SEQUENCE, dtype="FP32"),
        "gru": Rule(partial(weighted.recurrent, 3), _GRU | _SEQUENCE, dtype="FP32"),
        "lstm": Rule(partial(weighted.recurrent, 4), _LSTM | _TWO_WAY),
        "rnncell": Rule(partial(weighted.cell, 1), _RNN, (2, 2), "FP32"),
        "grucell": Rule(partial(weighted.cell, 3), _GRU, (2, 2), "FP32"),
        "lstmcell": Rule(weighted.lstm_cell, _LSTM, (3, 3)),
        "zoneout_lstmcell": Rule(weighted.lstm_cell, _ZONEOUT, (3, 3), "FP32"),
        "multi_head_attention": Rule(weighted.multi_head_attention, _HEADS, (3, 4)),
        "mol_attention": Rule(weighted.mol_attention, _MOL, (3, 4), "FP32"),
        "centroid_knn": Rule(weighted.centroid_knn, {"num_class": positive}, dtype="FP32"),
        "weight": Rule(weighted.bare_weight, _BARE, dtype="FP32"),
        "input": Rule(like_each, _all(boolean, "normalization standardization"), _ANY),
        "pooling2d": Rule(windows.pooling2d, _POOLING),
        "flatten": Rule(weightless.flatten, _RESHAPE | _all(axis, "start_dimension end_dimension")),
        "reshape": Rule(weightless.reshape, _RESHAPE),
        "permute": Rule(weightless.permute, {"direction": list_of(axis, 3)}),
        "concat": Rule(weightless.concat, {"axis": axis}, _ANY),
        "split": Rule(weightless.split, {"axis": axis, "split_number": positive}),
        "slice": Rule(weightless.slice_, _SLICE),
        "upsample2d": Rule(weightless.upsample2d, _UPSAMPLE),
        "matmul": Rule(weightless.matmul, _OPERATION, (2, 2)),
        "gather": Rule(weightless.gather, _OPERATION | {"axis": any_axis}, (2, 2)),
        "attention": Rule(like_first, _all(boolean, "scaled_dot_product causal_mask"), (2, 3)),
        "addition": Rule(like_first, _OPERATION, _ANY),
        "multiout": Rule(weightless.multiout, {}),
        "dropout": Rule(like_each, {"dropout_rate": real}, _ANY),
        "identity": Rule(like_each, {}, _ANY),
        "pow": Rule(like_first, _OPERATION | {"exponent": real}),
        "cast": Rule(like_first, _OPERATION | {"tensor_dtype": str}),
        "positional_encoding": Rule(like_first, {"max_timestep": positive}),
        "channel_shuffle": Rule(like_first, {"split_number": positive}),
        "preprocess_l2norm": Rule(like_first, {"epsilon": real}),
        "preprocess_flip": Rule(like_first, {"flip_direction": str}),
        "preprocess_translate": Rule(like_first, {"random_translate": real}),
        **_alike("reduce_mean reduce_sum", Rule(weightless.reduce, {"axis": any_axis})),
        **_alike("add subtract multiply divide", Rule(like_first, _OPERATION, (2, 2))),
        **_alike("sqrt sin cos tan negative", Rule(like_first, _OPERATION)),
        **_alike(
            "activation mse cross_sigmoid cross_softmax constant_derivative", Rule(like_first, {})
        ),
    }
)
"""The rule for each type that NNTrainer registers. Openers take further ones as `rules=`."""
