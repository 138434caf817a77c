"""Train a small regressor on RouteBench with a torch `DataLoader`, then score it with our metric.

routebench build episodes --config pairwise_tiny
python examples/data_loader.py
"""

from typing import Any

import evaluate
import torch
from datasets import load_dataset
from torch import Tensor, nn
from torch.utils.data import DataLoader

from routebench_dataset import metric_path

INPUTS = ["support_x", "support_y", "query_x"]
LABELS = ["id", "contrast", "regime", "oracle_route", "target", "solver_predictions"]


class KernelRidge(nn.Module):
    """Ridge regression on x and on features that are learned."""

    def __init__(self, dimensions: int, width: int = 16) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(dimensions, width), nn.Tanh())
        self.log_penalty = nn.Parameter(torch.tensor(3.0))

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """From [batch, shots, dimensions], [batch, shots] and [batch, queries, dimensions]."""
        support, queries = (torch.cat([x, self.features(x)], dim=-1) for x in (support_x, query_x))
        kernel = support @ support.mT + self.log_penalty.exp() * torch.eye(support.shape[1])
        weights: Tensor = torch.linalg.solve(kernel, support_y[..., None])
        return (queries @ support.mT @ weights)[..., 0]


def main(data: str = "routebench", epochs: int = 2) -> Any:
    torch.manual_seed(0)
    splits = load_dataset(data, "pairwise_tiny").with_format("torch", columns=INPUTS + LABELS)
    model = KernelRidge(dimensions=len(splits["train"][0]["query_x"]))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

    def predict(batch: dict[str, Any]) -> Any:
        return model(batch["support_x"], batch["support_y"], batch["query_x"][:, None])[:, 0]

    for _ in range(epochs):
        for batch in DataLoader(splits["train"], batch_size=64, shuffle=True):
            optimizer.zero_grad()
            (predict(batch) - batch["target"]).square().mean().backward()
            optimizer.step()

    metric = evaluate.load(metric_path("routing"))
    with torch.no_grad():
        for batch in DataLoader(splits["test"], batch_size=256):
            metric.add_batch(predictions=predict(batch), references=batch)
    # `metric.compute(model=model, config="pairwise_tiny", suite=True)` would give the remaining metrics too.
    return metric.compute()


if __name__ == "__main__":
    result = main()
    print(f"NRMSE {result['nrmse']:.3f}, against {result['best_fixed_nrmse']:.3f} for the best fixed solver.")
