"""The network: a stock Llama, SmolLM3 or Qwen3-MoE backbone between an embedding and a head of ours."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from routebench_dataset.models.dense.architecture import Architecture
from routebench_dataset.models.dense.encoding import BINS, SUPPORT, Batch
from routebench_dataset.models.dense.ends import LEVEL_STD, SLOPE_STD, SmoothHead, TokenEmbedding, TokenHead
from routebench_dataset.models.dense.vocabulary import VALUES

LOOK_BACK_LOGIT = 3
"""What each rotary frequency adds to a head's attention logit at the distance that the head prefers."""
WINDOWED, FULL = "sliding_attention", "full_attention"


class Network(nn.Module):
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
    if (
        architecture.window
    ):  # SmolLM3 is a Llama whose layers may each have a window, and go without positions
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
    """Aim each head of the first layer at its own distance, between 1 and `span` + 1 tokens back.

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
