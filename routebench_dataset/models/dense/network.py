"""The network: a stock Llama, SmolLM3 or Qwen3-MoE backbone, or `least_squares`, between embedding and head.

With a free vector for each number, a small model spends its whole budget finding out that 0.12 is near 0.13.
So the embedding and the head are smooth in a number's value. For `tokens` they are saved as plain matrices.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from routebench_dataset.models.dense.architecture import (
    FEATURES,
    VALUES,
    WORDS,
    Architecture,
    vocabulary_size,
)
from routebench_dataset.models.dense.encoding import BINS, SUPPORT, Batch
from routebench_dataset.models.dense.least_squares import GaussianHead, LeastSquaresBackbone
from routebench_dataset.statistics import Floats

FREQUENCIES = (0.5, 1, 2, 3, 4, 6, 9)
GAIN = 4
"""A sharp distribution needs large coefficients, and this gets the head there sooner."""
SLOPE_STD, LEVEL_STD, HEAD_STD = 0.3, 0.5, 0.02
HEAD_WIDTH = 64
"""Past this width the head starts smaller in proportion, or the first guesses are wildly overconfident."""
LOOK_BACK_LOGIT = 3
"""What each rotary frequency adds to a head's attention logit at the distance that the head prefers."""
WINDOWED, FULL = "sliding_attention", "full_attention"


class TokenEmbedding(nn.Module):
    """A number is its column's level plus its value times the column's slope. A word has only a level."""

    level_of: Tensor
    values: Tensor

    def __init__(self, width: int, dimensions: int) -> None:
        super().__init__()
        columns = dimensions + 1
        counts = torch.tensor([len(VALUES)] * columns + [1] * len(WORDS))
        values = torch.cat([torch.tensor(VALUES).float().repeat(columns), torch.zeros(len(WORDS))])
        self.register_buffer("level_of", torch.repeat_interleave(counts), persistent=False)
        self.register_buffer("values", values, persistent=False)
        self.level, self.slope = nn.Embedding(len(counts), width), nn.Embedding(columns, width)
        nn.init.normal_(self.level.weight, std=LEVEL_STD)
        nn.init.normal_(self.slope.weight, std=SLOPE_STD)

    def forward(self, ids: Tensor) -> Tensor:
        levels = self.level_of[ids]
        slopes = self.slope(levels.clamp(max=self.slope.num_embeddings - 1))  # a word's value is 0
        vectors: Tensor = self.level(levels) + self.values[ids, None] * slopes
        return vectors


class SmoothHead(nn.Module):
    """Logits over `values`, for each of `columns`. With v and v² among the features, a Gaussian is exact."""

    features: Tensor

    def __init__(self, width: int, values: Floats, columns: int = 1) -> None:
        super().__init__()
        v = torch.tensor(values)
        waves: Sequence[Tensor] = [wave(v * rate) for rate in FREQUENCIES for wave in (torch.sin, torch.cos)]
        features = GAIN * torch.stack([v, v**2, *waves])
        # Centred, so that the likeliest value outscores any token whose logit is 0.
        self.register_buffer(
            "features", (features - features.mean(1, keepdim=True)).float(), persistent=False
        )
        self.coefficients = nn.Linear(width, columns * FEATURES, bias=False)
        nn.init.normal_(self.coefficients.weight, std=HEAD_STD * min(1, HEAD_WIDTH / width))

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.coefficients(hidden).unflatten(-1, (-1, FEATURES)) @ self.features
        return logits.flatten(-2)


class TokenHead(nn.Module):
    """Next-token logits. Trained on y alone, it gives every other token 0, and they share the last class."""

    def __init__(self, width: int, dimensions: int, every_token: bool) -> None:
        super().__init__()
        self.width, self.others = width, vocabulary_size(dimensions) - len(VALUES)
        self.numbers = SmoothHead(width, VALUES, dimensions + 1 if every_token else 1)
        self.words = nn.Linear(width, len(WORDS), bias=False) if every_token else None

    def forward(self, hidden: Tensor) -> Tensor:
        rest = self.words(hidden) if self.words else torch.full_like(hidden[..., :1], self.others).log()
        return torch.cat([self.numbers(hidden), rest], dim=-1)

    def matrix(self) -> Tensor:
        """The weight of an ordinary `lm_head` that gives the same distribution."""
        basis = torch.eye(self.width, device=self.numbers.features.device)
        rest = self.words(basis) if self.words else basis.new_zeros(self.width, self.others)
        return torch.cat([self.numbers(basis), rest], dim=-1).T.contiguous()


class Network(nn.Module):
    """The embedding, the backbone and the head, whose logits are over `values`."""

    values: Tensor

    def __init__(self, architecture: Architecture, backbone: Any, embed: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.architecture, self.backbone, self.embed, self.head = architecture, backbone, embed, head
        values = VALUES if architecture.encoding == "tokens" else BINS
        self.register_buffer("values", torch.tensor(values).float(), persistent=False)

    @classmethod
    def untrained(cls, architecture: Architecture, seed: int, every_token: bool = False) -> Self:
        """`every_token` gives a `tokens` model a head for x and the words too."""
        width, dimensions = architecture.width, architecture.dimensions
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if architecture.least_squares:
                embed = nn.Linear(3, width)
                for weight in embed.parameters():
                    nn.init.normal_(weight, std=SLOPE_STD)
                return cls(architecture, LeastSquaresBackbone(architecture), embed, GaussianHead(width))
            backbone = AutoModel.from_config(backbone_config(architecture, vocab_size=1))
            backbone.embed_tokens = None
            if architecture.encoding == "tokens":
                head, tokens = TokenHead(width, dimensions, every_token), TokenEmbedding(width, dimensions)
                if architecture.look_back:
                    _look_back(backbone, tokens, dimensions)
                if architecture.window:
                    _copy_window(backbone, architecture.window)
                return cls(architecture, backbone, tokens, head)
            embed = nn.Linear(dimensions + 2, width)
            nn.init.normal_(embed.weight, std=SLOPE_STD)
            nn.init.normal_(embed.bias, std=LEVEL_STD)
            return cls(architecture, backbone, embed, SmoothHead(width, BINS))

    def forward(self, batch: Batch) -> Any:
        """The backbone's output, with `last_hidden_state` and, from a mixture of experts, `router_logits`."""
        if self.architecture.least_squares:
            return self.backbone(batch, self.embed)
        arguments: dict[str, Any] = {"inputs_embeds": self.embedded(batch.inputs), "use_cache": False}
        # A plain prompt needs no mask, and without one attention can use its fastest kernel.
        if self.architecture.encoding == "rows" or batch.queries.shape[1] > 1:
            arguments |= {"attention_mask": self.mask(batch), "position_ids": batch.positions}
            if window := self.architecture.window:
                arguments["attention_mask"] = {
                    WINDOWED: self.mask(batch, window),
                    FULL: arguments["attention_mask"],
                }
        if self.architecture.experts:
            arguments["output_router_logits"] = True
        return self.backbone(**arguments)

    def logits(self, hidden: Tensor) -> Tensor:
        """The first are those of `values`."""
        with self._full_precision():
            logits: Tensor = self.head(hidden.float())
        return logits

    def decode(self, hidden: Tensor) -> Tensor:
        """The answer that a final hidden state gives: the mean of its distribution over y."""
        return (self.logits(hidden)[..., : len(self.values)].softmax(-1) * self.values).sum(-1)

    def embedded(self, inputs: Tensor) -> Tensor:
        with self._full_precision():
            vectors: Tensor = self.embed(inputs)
        return vectors

    def mask(self, batch: Batch, window: int | None = None) -> Tensor:
        """What attention adds to its logits."""
        keys, queries = batch.segments[:, None, None, :], batch.segments[:, None, :, None]
        seen = (keys == SUPPORT) | (keys == queries)
        if window:
            seen &= batch.positions[:, None, None, :] > batch.positions[:, None, :, None] - window
        return torch.where(seen.tril() if self.architecture.attention == "causal" else seen, 0.0, -torch.inf)

    def _full_precision(self) -> torch.autocast:
        # bfloat16 keeps under three digits of a number, and the logits run into the hundreds.
        return torch.autocast(self.values.device.type, enabled=False)


def backbone_config(architecture: Architecture, **more: Any) -> Any:
    family = "llama"
    if architecture.window:  # SmolLM3 is a Llama whose layers may have a window, and no positions
        family = "smollm3"
        more = {
            "layer_types": [WINDOWED] + [FULL] * (architecture.layers - 1),
            "use_sliding_window": True,
            "sliding_window": architecture.window,
            "no_rope_layers": [0] * architecture.layers,
            "tie_word_embeddings": False,
            "pad_token_id": None,
        } | more
    if architecture.experts:
        family = "qwen3_moe"
        more |= {
            "num_experts": architecture.experts,
            "num_experts_per_tok": architecture.top_k,
            "moe_intermediate_size": architecture.feed_forward,
            "norm_topk_prob": False,  # as in Switch; normalised, a top-1 router would get no gradient
        }
    return AutoConfig.for_model(
        family,
        hidden_size=architecture.width,
        intermediate_size=architecture.feed_forward,
        num_hidden_layers=architecture.layers,
        num_attention_heads=architecture.heads,
        num_key_value_heads=architecture.heads,
        max_position_embeddings=architecture.context,
        initializer_range=architecture.init_std,
        bos_token_id=None,
        eos_token_id=None,
        # The fused kernel loses on sequences as short as those of `rows`.
        attn_implementation="eager" if architecture.encoding == "rows" else "sdpa",
        **more,
    )


@torch.no_grad()
def _look_back(backbone: Any, embed: TokenEmbedding, span: int) -> None:
    """Aim each head of the first layer at a different distance, between 1 and `span` + 1 tokens back.

    Nothing can be learnt until a y is tied to its x, and even attention gives almost no gradient for that.
    So all tokens share one coordinate, from which rotary positions make a score that depends on distance.
    """
    attention, config = backbone.layers[0].self_attn, backbone.config
    embed.level.weight[:, 0], embed.slope.weight[:, 0] = LEVEL_STD * config.hidden_size**0.5, 0
    shared = LEVEL_STD * (config.hidden_size / (2 * LEVEL_STD**2 + SLOPE_STD**2)) ** 0.5  # once normalised
    length = (LOOK_BACK_LOGIT / attention.scaling) ** 0.5
    distances = 1 + span * (torch.arange(config.num_attention_heads) + 0.5) / config.num_attention_heads
    angles = -distances[:, None] * backbone.rotary_emb.inv_freq
    for name, angle in (("q", angles), ("k", torch.zeros_like(angles))):
        weight = getattr(attention, f"{name}_proj").weight.mul_(0.25)
        weight[:, 0] = length / shared * torch.cat([angle.cos(), angle.sin()], dim=1).flatten()
        if norm := getattr(attention, f"{name}_norm", None):  # Qwen3's, which would undo the length
            norm.weight.fill_(length / 2**0.5)


@torch.no_grad()
def _copy_window(backbone: Any, window: int) -> None:
    """Start the first layer's attention as a copy, so that a y holds its row's x as strongly as itself.

    Each x names its column, so the mean over the window loses none of them.
    """
    attention = backbone.layers[0].self_attn
    normalised_by = (LEVEL_STD**2 + SLOPE_STD**2) ** 0.5
    for projection in (attention.v_proj, attention.o_proj):
        nn.init.eye_(projection.weight).mul_((window * normalised_by) ** 0.5)
