"""The backbone's arithmetic in fewer operations, for training a narrow model.

At a width of 64 the stock layers spend half their time outside the matrix products. This pass reads the same
parameters and gives the same states. It runs no hook, so no answer that is scored comes from it.
"""

from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention, silu
from transformers.models.llama.modeling_llama import rotate_half

from routebench_dataset.models.dense.encoding import Batch
from routebench_dataset.models.dense.network import Network

SHORT = 64
"""With up to this many query positions, plain matrix products beat the fused attention kernel."""
ROUNDING = 1e-2
"""Far more than float32 or TF32 moves a normalised state, and far less than another formula would."""

_exact: WeakKeyDictionary[Network, bool] = WeakKeyDictionary()


class Kept(NamedTuple):
    """The positions that go on beyond the first layer."""

    places: Tensor  # [episodes, kept]
    log_weights: Tensor  # [episodes, kept]: attention counts each as this many positions

    def part(self, episodes: slice) -> Self:
        return type(self)(*(tensor[episodes] for tensor in self))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))


def final_states(network: Network, batch: Batch, wanted: Tensor, kept: Kept | None = None) -> Tensor:
    """What `network(batch).last_hidden_state[wanted]` gives, unless only some positions are `kept`."""
    if is_exact(network, batch):
        return _final_states(network, batch, wanted, kept)
    states: Tensor = network(batch).last_hidden_state[wanted]
    return states


@torch.no_grad()
def is_exact(network: Network, batch: Batch) -> bool:
    """Whether this pass gives the stock states, as it may not under another version of transformers.

    It is tried once for each network, on one episode.
    """
    if network.architecture.least_squares:  # it has no stock layers
        return False
    if network not in _exact:
        first = batch.part(slice(1))
        wanted = torch.zeros_like(first.segments, dtype=torch.bool).scatter(1, first.queries, True)
        with torch.autocast(wanted.device.type, enabled=False):
            stock = network(first).last_hidden_state[wanted]
            lean = _final_states(network, first, wanted, None)
        _exact[network] = torch.allclose(lean, stock, rtol=ROUNDING, atol=ROUNDING)
    return _exact[network]


def _final_states(network: Network, batch: Batch, wanted: Tensor, kept: Kept | None) -> Tensor:
    architecture, layers, rotary = network.architecture, list(network.backbone.layers), None
    if architecture.window:
        everywhere = torch.arange(wanted.shape[1], device=wanted.device).expand_as(wanted)
        places = kept.places if kept else everywhere
        hidden = _window_block(network, layers.pop(0), *batch.windows(places, architecture.window))
        batch, wanted = batch.at(places), wanted.gather(1, places)
    else:
        hidden = network.embedded(batch.inputs)
        if architecture.encoding == "tokens":  # `rows` are all at position 0, which turns nothing
            rotary = torch.stack(network.backbone.rotary_emb(hidden, batch.positions), dim=2)

    mask = network.mask(batch) + (kept.log_weights[:, None, None] if kept else 0)
    for layer in layers[:-1]:
        hidden = _block(layer, hidden, mask, None, rotary)
    if layers:  # the last works only where it is wanted
        places = wanted.argsort(dim=1, descending=True, stable=True)[:, : int(wanted.sum(1).max())]
        hidden = _block(layers[-1], hidden, _at(mask[:, 0], places)[:, None], places, rotary)
        wanted = wanted.gather(1, places)
    states: Tensor = network.backbone.norm(hidden[wanted])
    return states


def query_states(network: Network, batch: Batch, hidden: Tensor, done: int) -> Tensor:
    """The final states at the queries, from `hidden`, which is what the first `done` layers put out."""
    architecture, layers, rotary = network.architecture, list(network.backbone.layers)[done:], None
    if architecture.encoding == "tokens" and not architecture.window:
        rotary = torch.stack(network.backbone.rotary_emb(hidden, batch.positions), dim=2)
    mask = network.mask(batch)
    for layer in layers[:-1]:
        hidden = _block(layer, hidden, mask, None, rotary)
    if layers:
        hidden = _block(layers[-1], hidden, _at(mask[:, 0], batch.queries)[:, None], batch.queries, rotary)
    states: Tensor = network.backbone.norm(hidden if layers else _at(hidden, batch.queries))
    return states


def _window_block(network: Network, layer: Any, ids: Tensor, inside: Tensor) -> Tensor:
    """The first layer's output at the newest token of each window.

    A window has one query and several keys, so the matrices of keys and values go on the query's side.
    """
    attention, norm, windows = layer.self_attn, layer.input_layernorm, network.embedded(ids)
    normed = _normalised(windows, norm)
    query_weight, keys, values = (
        (projection.weight * norm.weight).unflatten(0, (-1, attention.head_dim))
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    newest = network.embedded(ids[..., 0])  # a slice of `windows` would cost more in the backward pass
    queries = torch.einsum("epw,hdw->ephd", _normalised(newest, norm), query_weight * attention.scaling)
    logits = torch.einsum("ephd,hdw->ephw", queries, keys) @ normed.mT
    mixed = logits.masked_fill(~inside[:, :, None], -torch.inf).softmax(-1) @ normed
    return _finish(layer, newest, torch.einsum("ephw,hdw->ephd", mixed, values))


def _block(layer: Any, hidden: Tensor, mask: Tensor, places: Tensor | None, rotary: Tensor | None) -> Tensor:
    """A decoder layer's output at `places`, or everywhere. Each norm's gain moves into the next matrix."""
    attention = layer.self_attn
    normed, gain = _normalised(hidden, layer.input_layernorm), layer.input_layernorm.weight

    def heads(inputs: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        outputs = linear(inputs, torch.cat(weights) * gain)
        split = torch.unflatten(outputs, -1, (len(weights), -1, attention.head_dim))
        return split.permute(2, 0, 3, 1, 4).contiguous().unbind()

    query_weight = attention.q_proj.weight * attention.scaling
    if places is None:
        queries, keys, values = heads(normed, query_weight, attention.k_proj.weight, attention.v_proj.weight)
    else:
        (queries,) = heads(_at(normed, places), query_weight)
        keys, values = heads(normed, attention.k_proj.weight, attention.v_proj.weight)
    if rotary is not None:
        queries, keys = _rotated(queries, _at(rotary, places)), _rotated(keys, rotary)
    if queries.shape[2] <= SHORT:
        mixed = (queries @ keys.mT).add_(mask).softmax(-1) @ values
    else:
        mixed = scaled_dot_product_attention(queries, keys, values, mask, scale=1)
    return _finish(layer, _at(hidden, places), mixed.transpose(1, 2))


def _finish(layer: Any, hidden: Tensor, mixed: Tensor) -> Tensor:
    """The rest of a layer, from what each head has gathered."""
    hidden, mlp = hidden + linear(mixed.flatten(2), layer.self_attn.o_proj.weight), layer.mlp
    normed, gain = _normalised(hidden, layer.post_attention_layernorm), layer.post_attention_layernorm.weight
    neurons = silu(linear(normed, mlp.gate_proj.weight * gain)) * linear(normed, mlp.up_proj.weight * gain)
    return hidden + linear(neurons, mlp.down_proj.weight)


def _at(states: Tensor, places: Tensor | None) -> Tensor:
    """`take_along_dim` by whole rows, which is several times faster in both directions."""
    if places is None:
        return states
    starts = states.shape[1] * torch.arange(len(states), device=places.device)
    rows = states.flatten(0, 1).index_select(0, (starts[:, None] + places).flatten())
    return torch.unflatten(rows, 0, places.shape)


def _rotated(heads: Tensor, rotary: Tensor) -> Tensor:
    cos, sin = rotary[:, None].unbind(3)
    rotated: Tensor = heads * cos + rotate_half(heads) * sin
    return rotated


def _normalised(hidden: Tensor, norm: nn.Module) -> Tensor:
    unit: Tensor = _UnitRootMeanSquare.apply(hidden, norm.variance_epsilon)  # type: ignore[no-untyped-call]
    return unit


class _UnitRootMeanSquare(torch.autograd.Function):
    """RMSNorm without its gain. Autograd's backward pass makes three times as many copies."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, epsilon: float) -> Tensor:
        lengths = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
        scale = (lengths.square() / hidden.shape[-1] + epsilon).rsqrt()
        unit: Tensor = hidden * scale
        context.save_for_backward(unit, scale)
        return unit

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        unit, scale = context.saved_tensors
        along = (gradient * unit).mean(-1, keepdim=True)
        return gradient.addcmul(unit, along, value=-1).mul_(scale), None
