"""How a network is optimised: the `optim` keys of the config."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vqa.errors import VQAError

OPTIMIZERS = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
SCHEDULES = ("constant", "cosine", "exponential")


@dataclass
class Recipe:
    name: str = "adamw"
    lr: float = 1e-3
    question_lr: float | None = None  # the encoder's rate; None: `lr`
    embedding_lr: float | None = None  # the word embeddings' rate; None: the encoder's
    momentum: float = 0.9  # of SGD
    weight_decay: float = 0.0  # on matrices other than the word embeddings
    schedule: str = "constant"
    decay: float = 0.9  # the exponential schedule's factor an epoch
    warmup: float = 0.0  # the share of the run over which the rates rise from zero
    clip: float | None = None  # the gradient's largest norm
    clip_each_tensor: bool = False
    noise: float = 0.0  # eta: gradient noise has variance eta / (1 + step)^0.55

    def __post_init__(self) -> None:
        if self.name not in OPTIMIZERS:
            raise VQAError(f"optim.name must be one of {', '.join(OPTIMIZERS)}, not {self.name!r}.")
        if self.schedule not in SCHEDULES:
            raise VQAError(f"optim.schedule must be one of {', '.join(SCHEDULES)}, not {self.schedule!r}.")
        for key, value in vars(self).items():
            if isinstance(value, float) and not 0 <= value < math.inf:
                raise VQAError(f"optim.{key} must be 0 or more, not {value}.")

    def optimizer(self, network: nn.Module, encoder: nn.Module) -> torch.optim.Optimizer:
        question_lr = self.lr if self.question_lr is None else self.question_lr
        embedding_lr = question_lr if self.embedding_lr is None else self.embedding_lr
        rates = {"answering": self.lr, "question": question_lr, "embedding": embedding_lr}
        side: dict[Tensor, str] = dict.fromkeys(encoder.parameters(), "question")
        side |= {
            module.weight: "embedding" for module in encoder.modules() if isinstance(module, nn.Embedding)
        }
        groups: dict[tuple[str, bool], dict[str, Any]] = {}
        for parameter in network.parameters():
            name = side.get(parameter, "answering")
            decays = parameter.ndim > 1 and name != "embedding"
            settings = {"name": name, "lr": rates[name], "peak_lr": rates[name], "params": []}
            group = groups.setdefault((name, decays), settings | {"weight_decay": self.weight_decay * decays})
            group["params"].append(parameter)
        options: dict[str, Any] = {"momentum": self.momentum} if self.name == "sgd" else {}
        fused = next(network.parameters()).device.type in ("cpu", "cuda")
        return OPTIMIZERS[self.name](list(groups.values()), lr=self.lr, fused=fused, **options)

    def rate_factor(self, step: int, steps_per_epoch: int, steps: float) -> float:
        """A function of the step alone, so a resumed run has no schedule to restore."""
        if self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * step / steps)) / 2
        else:
            factor = self.decay ** (step // steps_per_epoch) if self.schedule == "exponential" else 1.0
        return (
            factor * min(1.0, (step + 1) / (self.warmup * steps))
            if self.warmup and steps < math.inf
            else factor
        )

    def adjust_gradients(self, parameters: list[nn.Parameter], step: int, noise_seed: int) -> None:
        """Clips, then adds noise. Lightning's own clipping refuses a fused optimiser under autocast."""
        gradients: list[Tensor] = [p.grad for p in parameters if p.grad is not None]
        if self.clip and self.clip_each_tensor:
            norms = torch.stack(torch._foreach_norm(gradients))
            torch._foreach_mul_(gradients, (self.clip / (norms + 1e-6)).clamp(max=1).unbind())
        elif self.clip:
            nn.utils.clip_grad_norm_(parameters, self.clip)
        if self.noise:
            device, sizes = gradients[0].device, [gradient.numel() for gradient in gradients]
            generator = torch.Generator(device).manual_seed(noise_seed)
            noise = torch.randn(sum(sizes), device=device, generator=generator).split(sizes)
            shaped = [part.view_as(gradient) for part, gradient in zip(noise, gradients, strict=True)]
            torch._foreach_add_(gradients, shaped, alpha=math.sqrt(self.noise / (1 + step) ** 0.55))
