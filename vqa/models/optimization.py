"""How a model is trained: the config's `optim` keys, and the few beside them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import ConfigDict, Field, with_config
from torch import nn

OPTIMIZERS = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}

NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class OptimConfig:
    name: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: NonNegative = 1e-3
    question_lr: NonNegative | None = None  # the encoder's rate; None: `lr`
    embedding_lr: NonNegative | None = None  # the word embeddings' rate; None: the encoder's
    backbone_lr: NonNegative = 5e-5  # of the blocks that `backbone.tune` trains
    momentum: NonNegative = 0.9  # of SGD
    betas: tuple[Share, Share] = (0.9, 0.999)  # of Adam and AdamW
    weight_decay: NonNegative = 0.05  # on matrices other than the word embeddings
    schedule: Literal["constant", "cosine", "exponential"] = "cosine"
    decay: NonNegative = 0.9  # the exponential schedule's factor an epoch
    warmup: NonNegative = 0.05  # the share of the run over which the rates rise from zero
    clip: NonNegative | None = 1.0  # the gradient's largest norm
    clip_each_tensor: bool = False
    noise: NonNegative = 0.0  # eta: gradient noise has variance eta / (1 + step)^0.55

    def optimizer(
        self, parameters: Iterable[nn.Parameter], named: Mapping[str, Iterable[nn.Parameter]], fused: bool
    ) -> torch.optim.Optimizer:
        """`named` has the parameters that take each of the `rates` below; the last name counts."""
        question_lr = self.lr if self.question_lr is None else self.question_lr
        embedding_lr = question_lr if self.embedding_lr is None else self.embedding_lr
        rates = {"question": question_lr, "embedding": embedding_lr, "backbone": self.backbone_lr}
        names = {parameter: name for name, members in named.items() for parameter in members}

        # Checkpoints store the optimiser's state by position, so the groups' order must not change.
        groups: dict[tuple[str, bool], dict[str, Any]] = {}
        for parameter in parameters:
            name = names.get(parameter, "answering")
            decays = parameter.ndim > 1 and name != "embedding"
            if (name, decays) not in groups:
                lr = rates.get(name, self.lr)
                settings = {"lr": lr, "peak_lr": lr, "weight_decay": self.weight_decay * decays}
                groups[name, decays] = {"name": name, "params": [], **settings}
            groups[name, decays]["params"].append(parameter)
        options: dict[str, Any] = {"momentum": self.momentum} if self.name == "sgd" else {"betas": self.betas}
        return OPTIMIZERS[self.name](list(groups.values()), lr=self.lr, fused=fused, **options)

    def rate_factor(self, step: int, steps_per_epoch: int, steps: float) -> float:
        """A function of the step alone, so a resumed run has no scheduler to restore."""
        factor = 1.0
        if self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * step / steps)) / 2
        elif self.schedule == "exponential":
            factor = self.decay ** (step // steps_per_epoch)
        if self.warmup and steps < math.inf:
            factor *= min(1.0, (step + 1) / (self.warmup * steps))
        return factor

    def clip_gradients(self, parameters: list[nn.Parameter]) -> None:
        """Lightning's own clipping refuses a fused optimiser under autocast."""
        if self.clip and self.clip_each_tensor:
            gradients = _gradients(parameters)
            norms = torch.stack(torch._foreach_norm(gradients))
            torch._foreach_mul_(gradients, (self.clip / (norms + 1e-6)).clamp(max=1).unbind())
        elif self.clip:
            nn.utils.clip_grad_norm_(parameters, self.clip)

    def add_gradient_noise(self, parameters: list[nn.Parameter], step: int, seed: int) -> None:
        """Neelakantan et al. (2015): g += N(0, eta / (1 + step)^0.55)."""
        if not self.noise:
            return
        gradients = _gradients(parameters)
        device = gradients[0].device
        sizes = [gradient.numel() for gradient in gradients]
        noise = torch.randn(sum(sizes), device=device, generator=torch.Generator(device).manual_seed(seed))
        shaped = [part.view_as(like) for part, like in zip(noise.split(sizes), gradients, strict=True)]
        torch._foreach_add_(gradients, shaped, alpha=math.sqrt(self.noise / (1 + step) ** 0.55))


def _gradients(parameters: list[nn.Parameter]) -> list[torch.Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Regularization:
    """Against learning a few hundred images by heart."""

    region_dropout: Share = 0.0  # of each image's regions, that a step leaves out
    channel_dropout: Share = 0.0  # of each image's channels, that a step sets to zero
    label_smoothing: Share = 0.0  # of the target, that is spread over all classes


@dataclass(frozen=True)
class TrainingConfig:
    answers: Annotated[int, Field(ge=1)] | None = 1000  # how many of the most frequent are classes; None: all
    targets: Literal["soft", "consensus"] = "soft"  # the human answers' shares, or the one agreed answer
    seed: Annotated[int, Field(ge=0)] = 0
    compile: bool = False
    optim: OptimConfig = field(default_factory=OptimConfig)
    regularization: Regularization = field(default_factory=Regularization)
