"""What the CPU's layers do between their matmuls, as loops that Numba compiles.

In a pass of a few tokens, a torch operation spends more time in being called than in arithmetic,
and a layer has sixty. Each loop here replaces several. All arrays are contiguous float32. A row's
result depends on that row alone, to the last bit.

Numba is imported only with this module, which a GPU does not need.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
from numba import njit

from feasible_mass.engine.kv_cache import Indices
from feasible_mass.engine.products import Floats

_Function = TypeVar("_Function", bound=Callable[..., object])
_f32 = np.float32
_at = np.uint64  # an index that cannot be negative needs no check, so its loop is vectorised


def _compiled(function: _Function) -> _Function:
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    try:
        return cast(_Function, njit(cache=True, **options)(function))
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return cast(_Function, njit(**options)(function))


@_compiled
def _exp(x: np.float32) -> np.float32:
    """eˣ = 2ⁿ · eʳ with |r| ≤ ½ ln 2. The library's `exp` keeps a loop from being vectorised."""
    x = min(max(x, _f32(-80)), _f32(80))
    n = np.floor(x * _f32(1.442695) + _f32(0.5))
    r = _f32(np.float64(x) - np.float64(n) * 0.6931471805599453)
    series = _f32(1)
    for order in range(7, 0, -1):
        series = _f32(1) + series * r * _f32(1 / order)
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


@_compiled
def rotated(rows: Floats, stages: int) -> tuple[Floats, Floats]:
    """Multiply each block of 2^stages columns by a Hadamard matrix, and scale each row to ±1.
    Return the rows, with their columns in a fixed other order, and their scales."""
    count, width = rows.shape
    result, scales = np.empty_like(rows), np.empty(count, np.float32)
    work, half = np.empty((2, width), np.float32), _at(width // 2)
    for row in range(count):
        source = rows[row]
        for stage in range(stages):
            target = work[stage % 2]
            for at in range(half):
                first, second = source[at + at], source[at + at + _at(1)]
                target[at], target[at + half] = first + second, first - second
            source = target
        bits, largest = source.view(np.int32), np.int32(1 << 24)  # sizes compare as their bits do
        for at in range(width):
            largest = max(largest, np.int32(bits[at] & 0x7FFFFFFF))
        scales[row] = np.int32(largest).view(np.float32)
        inverse = _f32(1) / scales[row]
        for at in range(width):
            result[row, at] = source[at] * inverse
    return result, scales


@_compiled
def rescale(rows: Floats, scales: Floats, bias: Floats) -> None:
    for row in range(len(rows)):
        scale = scales[row]
        for at in range(len(bias)):
            rows[row, at] = rows[row, at] * scale + bias[at]


@_compiled
def add_scaled(rows: Floats, others: Floats, scale: float) -> None:
    for row in range(len(rows)):
        for at in range(rows.shape[1]):
            rows[row, at] += _f32(scale) * others[row, at]


@_compiled
def _inverse_rms(row: Floats, epsilon: float) -> np.float32:
    total = _f32(0)
    for at in range(len(row)):
        total += row[at] * row[at]
    return _f32(1 / np.sqrt(total / len(row) + epsilon))


@_compiled
def rms_norm(rows: Floats, weight: Floats, epsilon: float) -> Floats:
    """x · w / √(mean(x²) + ε)"""
    result = np.empty_like(rows)
    for row in range(len(rows)):
        inverse = _inverse_rms(rows[row], epsilon)
        for at in range(len(weight)):
            result[row, at] = rows[row, at] * inverse * weight[at]
    return result


@_compiled
def rms_norm_gradient(rows: Floats, weight: Floats, epsilon: float, gradient: Floats) -> Floats:
    result = np.empty_like(rows)
    for row in range(len(rows)):
        inverse, along = _inverse_rms(rows[row], epsilon), _f32(0)
        for at in range(len(weight)):
            along += gradient[row, at] * weight[at] * rows[row, at]
        along *= inverse * inverse / _f32(len(weight))
        for at in range(len(weight)):
            result[row, at] = (gradient[row, at] * weight[at] - rows[row, at] * along) * inverse
    return result


@_compiled
def gated(gates: Floats, ups: Floats, width: int) -> Floats:
    """SiLU(gate) · up, from the first `width` columns of `gates` and the last of `ups`."""
    result, start = np.empty((len(gates), width), np.float32), _at(ups.shape[1] - width)
    for row in range(len(gates)):
        for at in range(_at(width)):
            gate = gates[row, at]
            result[row, at] = gate / (_f32(1) + _exp(-gate)) * ups[row, start + at]
    return result


@_compiled
def gated_gradients(gates: Floats, ups: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    to_gates, to_ups = np.empty_like(gates), np.empty_like(ups)
    for row in range(len(gates)):
        for at in range(gates.shape[1]):
            gate = gates[row, at]
            sigmoid = _f32(1) / (_f32(1) + _exp(-gate))
            common = gradient[row, at] * sigmoid
            to_gates[row, at] = common * ups[row, at] * (_f32(1) + gate * (_f32(1) - sigmoid))
            to_ups[row, at] = common * gate
    return to_gates, to_ups


@_compiled
def with_positions(heads: Floats, start: int, count: int, cos: Floats, sin: Floats) -> Floats:
    """Return `count` of the `(tokens, heads, dim)`, from `start`, with their rotary positions."""
    result = np.empty((len(heads), count, heads.shape[2]), np.float32)
    half = _at(heads.shape[2] // 2)
    for token in range(len(heads)):
        for head in range(count):
            given, own = heads[token, start + head], result[token, head]
            for at in range(half):
                own[at] = given[at] * cos[token, at] - given[at + half] * sin[token, at]
            for at in range(half):
                own[at + half] = given[at + half] * cos[token, at] + given[at] * sin[token, at]
    return result


@_compiled
def _softmax(query: Floats, keys: Floats, slots: Indices, scale: float, weights: Floats) -> None:
    """Write the query's attention to each of the `slots` into the start of `weights`."""
    top, total = _f32(-np.inf), _f32(0)
    for number in range(len(slots)):
        slot, score = _at(slots[number]), _f32(0)
        for at in range(len(query)):
            score += query[at] * keys[slot, at]
        weights[number], top = score, max(top, score)
    for number in range(len(slots)):
        weights[number] = _exp((weights[number] - top) * _f32(scale))
        total += weights[number]
    for number in range(len(slots)):
        weights[number] /= total


@_compiled
def attend(
    queries: Floats, keys: Floats, values: Floats, seen: Indices, ends: Indices, scale: float
) -> Floats:
    """Take `(tokens, heads, dim)` queries, and `(key heads, slots, dim)` keys and values. Token t
    attends to the slots `seen[ends[t]:ends[t + 1]]`, and sums over them in that order."""
    count, heads, _ = queries.shape
    result = np.zeros((count, heads, values.shape[2]), np.float32)
    weights, group = np.empty(keys.shape[1], np.float32), heads // len(keys)
    for head in range(heads):
        own_keys, own_values = keys[head // group], values[head // group]
        for token in range(count):
            slots, output = seen[ends[token] : ends[token + 1]], result[token, head]
            _softmax(queries[token, head], own_keys, slots, scale, weights)
            for number in range(len(slots)):
                slot, weight = _at(slots[number]), weights[number]
                for at in range(len(output)):
                    output[at] += weight * own_values[slot, at]
    return result


@_compiled
def attention_gradients(
    queries: Floats,
    keys: Floats,
    values: Floats,
    seen: Indices,
    ends: Indices,
    scale: float,
    gradient: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return the gradients of `attend`'s queries, keys and values, from that of its result."""
    count, heads, size = queries.shape
    to_queries, to_keys, to_values = (
        np.zeros_like(queries),
        np.zeros_like(keys),
        np.zeros_like(values),
    )
    weights, pulls = np.empty(keys.shape[1], np.float32), np.empty(keys.shape[1], np.float32)
    for head in range(heads):
        shared = head // (heads // len(keys))
        for token in range(count):
            slots, mean = seen[ends[token] : ends[token + 1]], _f32(0)
            query, given = queries[token, head], gradient[token, head]
            _softmax(query, keys[shared], slots, scale, weights)
            for number in range(len(slots)):
                slot, weight, pull = _at(slots[number]), weights[number], _f32(0)
                for at in range(len(given)):
                    pull += given[at] * values[shared, slot, at]
                for at in range(len(given)):
                    to_values[shared, slot, at] += weight * given[at]
                pulls[number], mean = pull, mean + weight * pull
            for number in range(len(slots)):
                slot = _at(slots[number])
                to_score = weights[number] * (pulls[number] - mean) * _f32(scale)
                for at in range(size):
                    to_queries[token, head, at] += to_score * keys[shared, slot, at]
                for at in range(size):
                    to_keys[shared, slot, at] += to_score * query[at]
    return to_queries, to_keys, to_values
