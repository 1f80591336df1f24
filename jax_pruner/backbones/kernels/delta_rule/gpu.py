"""The delta rule in Triton. The mathematics and the names are those of `one_block`.

One kernel prepares what does not depend on the state, for all blocks at once. Another then
carries the state through each row's blocks in order.
"""

import jax
import triton
import triton.language as tl
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.delta_rule import BLOCK_SIZES, Gates
from jax_pruner.backbones.kernels.launch import launch, pad_to_tile

_BLOCK = BLOCK_SIZES["gpu"]
_STRIP = 32  # The state's columns never mix, so each strip of this many has its own program.
_PREPARE_WARPS, _CARRY_WARPS = 1, 4
# Three TF32 products on the tensor cores are about as accurate as one in float32.
_X3 = tl.constexpr("tf32x3")


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    (rows, heads, length, value_size), key_size = v.shape, q.shape[-1]
    q, k, v, state = (pad_to_tile(x) for x in (q, k, v, pad_to_tile(state, axis=-2)))
    sizes = {"G": heads // q.shape[1], "T": _BLOCK, "E": q.shape[-1]}
    inputs = (length, q, k, *gates.in_blocks(_BLOCK))
    squares = jax.ShapeDtypeStruct((rows, heads, length, _BLOCK), v.dtype)
    inverses, scores = launch(
        prepare_blocks,
        *inputs,
        out_type=(squares, squares),
        grid=(length // _BLOCK, rows * heads),
        num_warps=_PREPARE_WARPS,
        **sizes,
    )
    strip = min(_STRIP, v.shape[-1])
    output, state = launch(
        carry_state,
        *inputs,
        inverses,
        scores,
        v,
        state,
        out_type=(v, state),
        grid=(v.shape[-1] // strip, rows * heads),
        num_warps=_CARRY_WARPS,
        num_stages=2,
        V=v.shape[-1],
        STRIP=strip,
        **sizes,
    )
    return output[..., :value_size], state[..., :key_size, :value_size]


@triton.jit
def prepare_blocks(
    length: int,
    q: tl.tensor,
    k: tl.tensor,
    log_decays: tl.tensor,
    betas: tl.tensor,
    ages: tl.tensor,
    inverses: tl.tensor,
    scores: tl.tensor,
    G: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
) -> None:
    """Writes one block's inverse, and how much each of its queries reads of each of its writes."""
    head, i, j = tl.program_id(1).to(tl.int64), tl.arange(0, T)[:, None], tl.arange(0, T)[None, :]
    start = head * length + tl.program_id(0) * T
    in_keys = (head // G * length + tl.program_id(0) * T + i) * E + tl.arange(0, E)
    keys, in_squares = tl.load(k + in_keys), (start + i) * T + j
    sees = (i >= j) & (i - j <= tl.load(ages + start + i))
    log_left = tl.load(log_decays + start + i) - tl.load(log_decays + start + j)
    left = tl.exp(tl.where(sees, log_left, float("-inf")))
    tl.store(scores + in_squares, left * tl.dot(tl.load(q + in_keys), keys.T, None, _X3))

    overlap = tl.where(
        i > j, tl.load(betas + start + i) * left * tl.dot(keys, keys.T, None, _X3), 0
    )
    inverse = tl.where(i == j, 1.0, tl.where(i ^ j == 1, -overlap, 0))
    for level in tl.static_range(1, 7):  # These are the steps of `_inverse`, for T up to 128.
        if 1 << level < T:
            corners = tl.where((i ^ j) >> level == 1, overlap, 0)
            inverse -= tl.dot(tl.dot(inverse, corners, None, _X3), inverse, None, _X3)
    tl.store(inverses + in_squares, inverse)


@triton.jit
def carry_state(
    length: int,
    q: tl.tensor,
    k: tl.tensor,
    log_decays: tl.tensor,
    betas: tl.tensor,
    ages: tl.tensor,
    inverses: tl.tensor,
    scores: tl.tensor,
    v: tl.tensor,
    first_state: tl.tensor,
    output: tl.tensor,
    last_state: tl.tensor,
    G: tl.constexpr,
    T: tl.constexpr,
    E: tl.constexpr,
    V: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    """Runs a strip of one head's state through a row, T tokens at a time."""
    head, i = tl.program_id(1).to(tl.int64), tl.arange(0, T)[:, None]
    columns = tl.program_id(0) * STRIP + tl.arange(0, STRIP)
    in_state = (head * E + tl.arange(0, E)[:, None]) * V + columns
    state = tl.load(first_state + in_state)
    for start in range(0, length, T):
        tokens, last = head * length + start + i, head * length + start + T - 1
        log_decay, last_log_decay = tl.load(log_decays + tokens), tl.load(log_decays + last)
        age, last_age = tl.load(ages + tokens), tl.load(ages + last)
        state_left = tl.where(age > i, tl.exp(log_decay), 0)
        left_at_end = tl.where(T - 1 - i <= last_age, tl.exp(last_log_decay - log_decay), 0)
        state_left_at_end = tl.where(last_age > T - 1, tl.exp(last_log_decay), 0)

        in_keys = (head // G * length + start + i) * E + tl.arange(0, E)
        in_squares, in_values = tokens * T + tl.arange(0, T), tokens * V + columns
        keys = tl.load(k + in_keys)
        errors = tl.load(v + in_values) - state_left * tl.dot(keys, state, None, _X3)
        writes = tl.dot(tl.load(inverses + in_squares), tl.load(betas + tokens) * errors, None, _X3)
        mixed = state_left * tl.dot(tl.load(q + in_keys), state, None, _X3)
        tl.store(output + in_values, tl.dot(tl.load(scores + in_squares), writes, mixed, _X3))
        state = tl.dot(keys.T, left_at_end * writes, state_left_at_end * state, _X3)
    tl.store(last_state + in_state, state)
