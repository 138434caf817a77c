"""Train a small GPT-2 to do regression in context, as Garg et al. (2022) do, and then probe and patch it.

python examples/interpret_gpt2.py
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from routebench_dataset import interpret_model
from routebench_dataset.episodes import Stream

CONFIG, DIMENSIONS, SHOTS, QUERIES = "pairwise_tiny", 4, 16, 8


class Regressor(nn.Module):
    """A causal GPT-2 with a position for each (x, y), and then for each query. No query sees another."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        shape = {"n_layer": layers, "n_embd": width, "n_head": 4, "n_positions": SHOTS + 1, "vocab_size": 1}
        no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        config = GPT2Config(**shape, **no_dropout, bos_token_id=None, eos_token_id=None, use_cache=False)
        self.read_in = nn.Linear(DIMENSIONS + 1, width)
        self.backbone = GPT2Model(config)
        self.read_out = nn.Linear(width, 1)

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """From [batch, shots, dimensions], [batch, shots] and [batch, queries, dimensions]."""
        y = nn.functional.pad(support_y, (0, query_x.shape[1]))
        points = torch.cat([torch.cat([support_x, query_x], dim=1), y[..., None]], dim=2)
        places = torch.arange(points.shape[1], device=points.device)
        seen = (places == places[:, None]) | ((places < places[:, None]) & (places < SHOTS))
        hidden = self.backbone(
            inputs_embeds=self.read_in(points),
            position_ids=places.clamp(max=SHOTS)[None],
            attention_mask=torch.where(seen, 0.0, -torch.inf)[None, None],
        ).last_hidden_state
        answers: Tensor = self.read_out(hidden[:, SHOTS:])[..., 0]
        return answers


def train(model: Regressor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _, batch in zip(range(steps), Stream(CONFIG, queries=QUERIES).batches(32), strict=False):
        arrays = batch.support_x, batch.support_y, batch.query_x, batch.targets
        *inputs, targets = (torch.tensor(array, dtype=torch.float32) for array in arrays)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(model(*inputs), targets))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def main(
    layers: int = 3, width: int = 32, training_steps: int = 1500, limit: int = 1200, **options: Any
) -> Any:
    torch.manual_seed(0)
    model = Regressor(layers, width)
    train(model, training_steps)
    return interpret_model(model, layers=["backbone.h"], config=CONFIG, limit=limit, learned=True, **options)


if __name__ == "__main__":
    result = main()
    print(f"NRMSE {result['behaviour']['nrmse']:.2f}")
    for contrast, patches in result["learned"]["per_contrast"].items():
        auc = result["probes"]["route"]["per_contrast"][contrast]["peak_auc"]
        flips = ", ".join(f"{name} {patch['multi']['target_flip']:.0f}" for name, patch in patches.items())
        print(f"{contrast}: route AUC {auc:.2f}. Target flips: {flips}")
