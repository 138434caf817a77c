import torch

from routebench_dataset.training.trainer import MOMENTUM, MuonWithAdamW


def test_steps_as_torchs_own_muon_and_adamw_do():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(12, 6), (6, 12), (6, 12), (2, 6, 12), (6,)]]
    ours = [tensor.clone().requires_grad_() for tensor in start]
    theirs = [tensor.clone().requires_grad_() for tensor in (*start[:3], *start[3], start[4])]
    optimizers = [
        MuonWithAdamW([{"params": ours[:4], "muon": True}, {"params": ours[4:]}], lr=0.1, weight_decay=0.1),
        torch.optim.Muon(theirs[:5], lr=0.1, weight_decay=0.1, momentum=MOMENTUM),
        torch.optim.AdamW(theirs[5:], lr=0.1, weight_decay=0.1),
    ]
    for _ in range(3):
        grads = [torch.randn_like(tensor) for tensor in start]
        for tensor, grad in zip(ours + theirs, (*grads, *grads[:3], *grads[3], grads[4]), strict=True):
            tensor.grad = grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for got, expected in zip((*ours[:3], *ours[3], ours[4]), theirs, strict=True):
        torch.testing.assert_close(got, expected, atol=0.01, rtol=0)  # torch's runs in bfloat16
    assert all((got - first).abs().max() > 0.1 for got, first in zip(ours, start, strict=True))
