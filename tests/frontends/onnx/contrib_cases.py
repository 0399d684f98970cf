"""Nodes of com.microsoft: for each operator a plain one, and variations of it.

Attributes, inputs and outputs go by their names in onnxruntime's schemas. A tuple stands for random
floats of that shape, None takes a value away, and WANTED asks for an optional output.
"""

import numpy as np

WANTED = object()
f32, i32, i64, u8, i8 = np.float32, np.int32, np.int64, np.uint8, np.int8


def codes(*shape, dtype=u8, below=256, seed=0):
    return np.random.default_rng(seed).integers(0, below, shape).astype(dtype)


def steps(*shape):
    return np.random.default_rng(1).uniform(0.01, 0.05, shape).astype(f32)


class Refused(dict):
    """A variation that gpurt does not support."""


def each(kind=dict, /, **values):
    return [kind({name: value}) for name, value in values.items()]


X, IMAGE, HEADS = (2, 5, 8), (2, 4, 5, 6), (2, 2, 3, 4)
FLAGS = i32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]])
MASKS = [i32([5, 2]), FLAGS, np.tril(np.ones((2, 5, 5), i32)), 0 * FLAGS, 2 * FLAGS]
WINDOWS = [*each(pads=[1, 0, 0, 1], strides=[2, 1], auto_pad="SAME_UPPER")]
CONVS = [*WINDOWS, *each(dilations=[2, 1], B=(6,))]
IDS = i32([[1, 5, 2], [0, 3, 3]])
ROTARY = {"do_rotary": 1, "cos_cache": (12, 8), "sin_cache": (12, 8)}
PAST = {"past_key": (2, 1, 4, 16), "past_value": (2, 1, 4, 16)}
BORROWED = PAST | {"key": (2, 0, 16), "value": (2, 0, 16)}
STEP = PAST | {"query": (2, 1, 32), "key": (2, 1, 16), "value": (2, 1, 16)}
STEP |= {"seqlens_k": i32([4, 2]), "total_sequence_length": i32(5)}
CHUNK = {"query": (1, 3, 32), "key": (1, 3, 16), "value": (1, 3, 16), "past_key": (1, 1, 4, 16)}
CHUNK |= {"past_value": (1, 1, 4, 16), "seqlens_k": i32([6]), "total_sequence_length": i32(7)}
NORMS = {"q_norm_weight": (16,), "k_norm_weight": (16,)}
PAIR = {"A": codes(3, 4), "A_scale": f32(0.02), "B": codes(4, seed=1), "B_scale": f32(0.03)}
PAIR_ZEROS = each(A_zero_point=u8(9), B_zero_point=u8(100), C_zero_point=u8(30))
SCALED = {"X": codes(2, 3, 4), "X_scale": f32(0.03), "Y_scale": f32(0.021)}
SCALED_ZEROS = each(X_zero_point=u8(100), Y_zero_point=u8(30))
POOLED = {"X": codes(*IMAGE), "x_scale": f32(0.03), "y_scale": f32(0.0317)}
GROUP_NORM = {"groups": 2, "activation": 0, "X": (2, 4, 4, 4), "gamma": (4,), "beta": (4,)}
GROUP_NORMS = each(groups=1, activation=1, epsilon=0.5, channels_last=0)
SKIP = {"input": X, "skip": X, "gamma": (8,)}
SKIPS = [
    *each(epsilon=0.5, bias=(8,), skip=(5, 8), input_skip_bias_sum=WANTED),
    {"mean": WANTED, "inv_std_var": WANTED},
]

CASES = {
    "Attention": (
        {"num_heads": 2, "input": X, "weights": (8, 24), "bias": (24,)},
        *each(scale=0.3, unidirectional=1, qkv_hidden_sizes=[10, 10, 4]),
        *each(attention_bias=(1, 2, 5, 5), rotary_embedding_dim=32, present=WANTED),
        {"past_sequence_length": i32(0)},
        *({"mask_index": m, "unidirectional": u} for m in MASKS for u in (0, 1)),
        *each(mask_index=i32([5, 4, 1, 0])),
        {"mask_index": i32([5, 4, 2, 0]), "unidirectional": 1},
        {"mask_index": i32([[1], [0]])},
        {"mask_index": FLAGS, "mask_filter_value": -1.5},
        {"mask_index": FLAGS, "mask_filter_value": -1.5, "unidirectional": 1},
        {"past": (2, *HEADS), "present": WANTED, "unidirectional": 1},
        *each(Refused, do_rotary=1, past_present_share_buffer=1, mask_index=codes(8, dtype=i32)),
    ),
    "BiasAdd": ({"X": X, "bias": (8,), "skip": X},),
    "BiasGelu": ({"A": X, "B": (8,)},),
    "BiasSplitGelu": ({"X": X, "bias": (8,)},),
    "DequantizeLinear": (
        {"x": codes(3, 4), "x_scale": f32(0.1)},
        {"x_zero_point": u8(9)},
        {"x_scale": steps(4)},
        {"axis": 0, "x_scale": steps(3), "x_zero_point": codes(3)},
    ),
    "DynamicQuantizeLSTM": (
        {"hidden_size": 2, "X": (3, 2, 4), "W": codes(1, 4, 8), "R": codes(1, 2, 8), "Y": WANTED}
        | {"W_scale": f32([0.004]), "W_zero_point": u8([128])}
        | {"R_scale": f32([0.004]), "R_zero_point": u8([120])},
        *each(B=(1, 16), sequence_lens=i32([3, 2]), initial_h=(1, 2, 2), initial_c=(1, 2, 2)),
        *each(P=(1, 6), Y_h=WANTED, Y_c=WANTED, input_forget=1, clip=0.3, direction="reverse"),
        {"activations": ["HardSigmoid", "Tanh", "Tanh"]}
        | {"activation_alpha": [0.4], "activation_beta": [0.3]},
    ),
    "DynamicQuantizeMatMul": (
        {"A": X, "B": codes(8, 3), "b_scale": f32(0.01)},
        *each(b_zero_point=u8(99), bias=(3,)),
        {"b_scale": steps(3), "b_zero_point": codes(3)},
    ),
    "EmbedLayerNormalization": (
        {"input_ids": IDS, "word_embedding": (6, 8), "position_embedding": (6, 8)}
        | {"gamma": (8,), "beta": (8,), "mask_index": WANTED},
        {"segment_ids": IDS % 2, "segment_embedding": (2, 8), "embedding_sum": WANTED},
        *each(epsilon=0.5, mask_index_type=1, mask=FLAGS[:, :3], position_ids=IDS),
        *each(position_ids=IDS[:1], mask=IDS),
    ),
    "FastGelu": ({"X": X}, {"bias": (8,)}),
    "FusedConv": (
        {"X": IMAGE, "W": (6, 4, 2, 3), "kernel_shape": [2, 3]},
        *CONVS,
        {"group": 2, "W": (6, 2, 2, 3)},
        {"Z": (2, 6, 4, 4), "activation": "Relu"},
        *({"activation": name} for name in ("Tanh", "Sigmoid", "HardSwish")),
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        *({"activation": x, "activation_params": [0.3, 0.4]} for x in ("Clip", "HardSigmoid")),
        Refused(activation="Softmax"),
    ),
    "FusedGemm": (
        {"A": (4, 4), "B": (4, 4), "activation": "Relu"},
        *each(transA=1, transB=1, alpha=0.5),
        {"C": (4,), "beta": 0.5},
        *({"activation": name} for name in ("Tanh", "Sigmoid", "Softplus", "Softsign")),
        *(
            {"activation": name, "activation_alpha": 0.3}
            for name in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")
        ),
        *(
            {"activation": name, "activation_alpha": 0.3, "activation_beta": 0.4}
            for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
        ),
        {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 0.4},
        Refused(activation="Softmax"),
    ),
    "FusedMatMul": (
        {"A": (3, 3, 3, 3), "B": (3, 3, 3, 3)},
        *each(alpha=0.5, transA=1, transB=1, transBatchA=1, transBatchB=1),
        {"transA": 1, "transBatchA": 1, "transB": 1, "transBatchB": 1},
        {"A": (3,), "transA": 1},
    ),
    "GatherBlockQuantized": (
        {"data": codes(4, 128), "indices": i64([[3, -1, 0]]), "scales": steps(4, 2)},
        *each(zero_points=codes(4, 1), indices=i64([4, 1, -5]), quantize_axis=-1, gather_axis=0),
        {"indices": i64(7)},
        {"bits": 8, "scales": steps(4, 1)},
        {"bits": 2, "scales": steps(4, 4), "zero_points": codes(4, 1)},
        {"block_size": 16, "data": codes(4, 24), "scales": steps(4, 3), "zero_points": codes(4, 2)},
    ),
    "Gelu": ({"X": X},),
    "GroupNorm": (GROUP_NORM, *GROUP_NORMS),
    "GroupQueryAttention": (
        {"num_heads": 2, "kv_num_heads": 1, "query": (2, 3, 32), "key": (2, 3, 16)}
        | {"value": (2, 3, 16), "seqlens_k": i32([2, 2]), "total_sequence_length": i32(3)}
        | {"present_key": WANTED, "present_value": WANTED},
        *each(scale=0.3, softcap=1.5, attention_bias=(1, 2, 3, 3), seqlens_k=i32([2, 1])),
        *each(smooth_softmax=0, kv_cache_bit_width=0, causal=0),
        {"query": (2, 3, 64), "key": None, "value": None},
        {"softcap": 1.5, "attention_bias": (2, 1, 3, 3)},
        *(form | {"local_window_size": n} for form in ({}, STEP, CHUNK) for n in (1, 2)),
        *(form | extra for form in ({}, PAST, STEP, CHUNK) for extra in ({}, ROTARY)),
        ROTARY | {"rotary_interleaved": 1},
        ROTARY | {"query": (2, 3, 64), "key": (2, 3, 32), "value": (2, 3, 32)},
        ROTARY | {"position_ids": i64([[4, 1, 0], [7, 7, 2]])},
        ROTARY | STEP | {"position_ids": i64([[7], [1]])},
        ROTARY | CHUNK | {"position_ids": i64([[4, 1, 0]])},
        STEP | {"attention_bias": (2, 2, 1, 5)},
        STEP | {"causal": 0},
        BORROWED | {"seqlens_k": i32([2, 1])},
        STEP | {"seqlens_k": i32([2, 1]), "total_sequence_length": i32(3)},
        *(
            BORROWED
            | extra
            | {
                "query": (2, tokens, 32),
                "seqlens_k": i32(last),
                "total_sequence_length": i32(total),
            }
            for tokens, last, total in [(1, [3, 3], 4), (1, [2, 1], 3), (4, [3, 3], 4)]
            for extra in ({}, ROTARY, {"local_window_size": 2})
        ),
        CHUNK
        | ROTARY
        | {"key": (1, 0, 16), "value": (1, 0, 16)}
        | {"seqlens_k": i32([3]), "total_sequence_length": i32(4)},
        *(NORMS | {f"{side}_norm_epsilon": 0.5} for side in ("q", "k", "qk")),
        *each(Refused, smooth_softmax=1, head_sink=(2,), sliding_window_cache=1),
        *each(Refused, k_scale=(1,), v_scale=(1,), kv_cache_bit_width=8, query_seqlens=i32([3, 2])),
        *each(Refused, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR", local_window_size=0),
        Refused(qk_output=1, output_qk=WANTED),
    ),
    "MatMulBnb4": (
        {"K": 16, "N": 16, "block_size": 16, "quant_type": 0}
        | {"A": (3, 16), "B": codes(128), "absmax": steps(16)},
        *each(quant_type=1, transB=0, training_mode=1),
    ),
    "MatMulIntegerToFloat": (
        {"A": codes(2, 3, 8), "B": codes(8, 3), "a_scale": f32(0.02), "b_scale": f32(0.01)},
        *each(a_zero_point=u8(9), b_zero_point=u8(99), bias=(3,)),
        {"b_scale": steps(3), "b_zero_point": codes(3)},
        {"a_scale": steps(3)},
        {"a_scale": np.float16(0.02), "b_scale": np.float16(0.01), "bias": np.float16([1, 2, 3])},
        {"a_scale": steps(2, 3, 1)},
    ),
    "MatMulNBits": (
        {"K": 40, "N": 3, "block_size": 16, "A": (2, 40), "B": codes(3, 3, 8), "scales": (3, 3)},
        *each(zero_points=codes(3, 2), bias=(3,), accuracy_level=1),
        {"zero_points": (3, 3)},
        {"bits": 8, "B": codes(3, 3, 16), "zero_points": codes(3, 3)},
        {"bits": 2, "B": codes(3, 3, 4)},
        {"B": codes(0, 3, 8), "scales": (0, 3), "bias": (3,)},
        *each(Refused, weight_prepacked=1, g_idx=np.arange(40, dtype=i32) % 3),
    ),
    "MultiHeadAttention": (
        {"num_heads": 2, "query": X, "key": X, "value": X},
        *each(scale=0.3, unidirectional=1, bias=(24,), attention_bias=(2, 1, 5, 5)),
        *({"key_padding_mask": m, "unidirectional": u} for m in MASKS for u in (0, 1)),
        {"key_padding_mask": FLAGS, "mask_filter_value": -1.5},
        Refused(query=(2, 3, 8), unidirectional=1),
        {"query": (2, 1, 8), "unidirectional": 1},
        {"query": (2, 7, 8), "unidirectional": 1},
        {"key": HEADS, "value": HEADS, "bias": (24,)},
        {"key": HEADS, "value": HEADS, "unidirectional": 1},
        {"value": (2, 5, 12), "bias": (28,)},
        {"present_key": WANTED, "present_value": WANTED, "bias": (24,)},
        *(
            {"past_key": HEADS, "past_value": HEADS, "present_key": WANTED, "present_value": WANTED}
            | extra
            for extra in each(unidirectional=1, bias=(24,), key_padding_mask=i32([8, 4]))
        ),
        *each(Refused, past_sequence_length=i32(0), cache_indirection=IDS[None], qk=WANTED),
    ),
    "NhwcConv": (
        {"X": IMAGE, "W": (6, 2, 3, 6), "kernel_shape": [2, 3]},
        *CONVS,
        {"group": 2, "W": (6, 2, 3, 3)},
    ),
    "QAttention": (
        {"num_heads": 2, "input": codes(*X), "weight": codes(8, 24), "bias": (24,)}
        | {"input_scale": f32(0.004), "weight_scale": f32(0.004)},
        *each(scale=0.3, unidirectional=1, input_zero_point=u8(99), weight_zero_point=u8(99)),
        {"weight_scale": steps(24) / 9, "weight_zero_point": codes(24)},
        {"mask_index": FLAGS, "mask_filter_value": -1.5},
        {"past": (2, *HEADS), "present": WANTED, "unidirectional": 1},
        *each(Refused, do_rotary=1, past_present_share_buffer=1),
    ),
    "QEmbedLayerNormalization": (
        {"input_ids": IDS, "word_embedding_quant": codes(6, 8), "gamma_quant": codes(8)}
        | {"position_embedding_quant": codes(4, 8, seed=1), "beta_quant": codes(8, seed=1)}
        | {
            f"{name}_{part}": value
            for i, name in enumerate(("word_embedding", "position_embedding", "gamma", "beta"), 1)
            for part, value in (("scale", f32(0.01 * i)), ("zero_point", u8(30 * i)))
        },
        *each(epsilon=0.5, mask=FLAGS[:, :3]),
        {"segment_ids": IDS % 2, "segment_embedding": codes(2, 8)}
        | {"segment_embedding_scale": f32(0.1), "segment_embedding_zero_point": u8(7)},
    ),
    "QGemm": (
        {"A": codes(4, 4), "a_scale": f32(0.02), "a_zero_point": u8(99)}
        | {"B": codes(4, 4, seed=1), "b_scale": f32(0.01), "b_zero_point": u8(120)},
        *each(transA=1, transB=1),
        {"alpha": 0.5, "C": 30 * codes(4, dtype=i32)},
        {"b_scale": steps(4), "b_zero_point": codes(4), "transB": 1},
        {"y_scale": f32(0.07), "y_zero_point": u8(100)},
    ),
    "QLinearAdd": (PAIR | {"C_scale": f32(0.071)}, *PAIR_ZEROS),
    "QLinearAveragePool": (
        POOLED | {"kernel_shape": [2, 3]},
        *WINDOWS,
        *each(channels_last=1, x_zero_point=u8(9), y_zero_point=u8(30)),
        {"strides": [2, 2], "ceil_mode": 1},
        {"pads": [1, 1, 1, 1], "count_include_pad": 1},
    ),
    "QLinearConcat": (
        {"axis": 1, "Y_scale": f32(0.031), "Y_zero_point": u8(9)}
        | {"inputs": [codes(2, 3), f32(0.02), u8(4), codes(2, 1), f32(0.031), u8(9)]},
    ),
    "QLinearGlobalAveragePool": (
        POOLED | {"x_zero_point": u8(9), "y_zero_point": u8(30)},
        {"channels_last": 1},
    ),
    "QLinearLeakyRelu": (
        SCALED,
        *SCALED_ZEROS,
        {"alpha": 0.3, **SCALED_ZEROS[0], **SCALED_ZEROS[1]},
    ),
    "QLinearMul": (PAIR | {"C_scale": f32(0.17)}, *PAIR_ZEROS),
    "QLinearReduceMean": (
        {"axes": [1], "keepdims": 1, "data": codes(3, 4), "data_scale": f32(0.02)}
        | {"reduced_scale": f32(0.0317)},
        *each(keepdims=0, data_zero_point=u8(9), reduced_zero_point=u8(30)),
    ),
    "QLinearSigmoid": (SCALED, *SCALED_ZEROS),
    "QLinearSoftmax": (
        {"opset": 13, "X": codes(2, 3, 4), "X_scale": f32(0.01), "y_scale": f32(1 / 256)}
        | {"x_zero_point": u8(0), "y_zero_point": u8(0)},
        *each(opset=11, axis=1, x_zero_point=u8(9)),
        {"opset": 11, "axis": 1},
    ),
    "QLinearWhere": (
        {"condition": codes(3, 4) > 99, "X": codes(3, 4), "Y": codes(4, seed=1)}
        | {"x_scale": f32(0.02), "y_scale": f32(0.03), "z_scale": f32(0.031)}
        | {"x_zero_point": u8(9), "y_zero_point": u8(4), "z_zero_point": u8(30)},
    ),
    "QuantizeLinear": (
        {"x": (3, 4), "y_scale": f32(0.02)},
        *each(y_zero_point=i8(9), y_scale=steps(4)),
        {"axis": 0, "y_scale": steps(3), "y_zero_point": codes(3)},
    ),
    "QuickGelu": ({"X": X}, {"alpha": 0.5}),
    "RelativePositionBias": (
        {"max_distance": 9, "bias_table": (8, 2), "query_length": i64(9), "key_length": i64(9)},
        {"is_bidirectional": 1},
    ),
    "RotaryEmbedding": (
        {"input": (2, 3, 16), "position_ids": i64(IDS), "cos_cache": (8, 4), "sin_cache": (8, 4)},
        *each(interleaved=1, num_heads=2, position_ids=i64([2]), input=(2, 2, 3, 8)),
        {"num_heads": 1, "rotary_embedding_dim": 8},
        *({"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": i} for i in (0, 1)),
        {"num_heads": 2, "rotary_embedding_dim": 4, "input": (2, 2, 3, 8)},
        *each(Refused, scale=0.5, is_packed_batching=1),
    ),
    "SkipGroupNorm": (GROUP_NORM | {"skip": (2, 4)}, *GROUP_NORMS, *each(bias=(4,), S=WANTED)),
    "SkipLayerNormalization": (SKIP, *SKIPS, {"beta": (8,)}),
    "SkipSimplifiedLayerNormalization": (SKIP, *SKIPS),
}
