"""Each kernel's operation, written plainly in float64."""

import numpy as np


def attention(q, k, v, visible, sinks):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    group = q.shape[2] // k.shape[1]
    scores = q.swapaxes(1, 2) @ k.repeat(group, axis=1).swapaxes(2, 3)
    own = np.asarray(visible.offset)[:, None] + np.arange(q.shape[1])
    distance = own[..., None] - np.arange(k.shape[2])
    seen = (distance >= 0) & (distance <= np.asarray(visible.positions)[..., None])
    weights = np.exp(scores) * (seen & (distance < (visible.window or np.inf)))[:, None]
    total = weights.sum(axis=-1, keepdims=True)
    if sinks is not None:
        total += np.exp(sinks)[:, None, None]
    return (weights / total @ v.repeat(group, axis=1)).swapaxes(1, 2)


def delta_rule(q, k, v, gates, state):
    q, k = (x.repeat(v.shape[1] // x.shape[1], axis=1) for x in (q, k))
    state, outputs = state.astype(np.float64), []
    for t in range(v.shape[2]):
        log_decay, beta, age = (gate[:, :, t, None, None] for gate in gates)
        state = state * np.exp(log_decay) * (age > 0)
        key, query, value = (x[:, :, t, None] for x in (k, q, v))
        state = state + beta * key.swapaxes(2, 3) * (value - key @ state)
        outputs.append(query @ state)
    return np.concatenate(outputs, axis=2), state


def experts(x, choices, weights, gate, up, down):
    total = np.zeros(x.shape)
    for expert in range(len(gate)):
        gated = x @ gate[expert].T.astype(np.float64)
        hidden = gated / (1 + np.exp(-gated)) * (x @ up[expert].T)
        total += (weights * (choices == expert)).sum(1, keepdims=True) * (hidden @ down[expert].T)
    return total
