"""A model from outside the package that tunes the last layers of BLIP's fusion encoder, on pixels."""

import torch
from torch import nn
from transformers import BlipForQuestionAnswering

from vqa.models import Batch, Classifier, Input, ModelConfig, ModelOutput, PixelInput, Pretrained


class Fusion(Classifier):
    def __init__(self, config: ModelConfig, tuned_layers: int = 2) -> None:
        super().__init__(config)
        self.blip = Pretrained.load(config.backbone, BlipForQuestionAnswering)
        del self.blip.model.text_decoder  # the head answers in its place
        encoder = self.blip.model.text_encoder
        encoder.encoder.layer[::-1][:tuned_layers].requires_grad_()
        self.head = nn.Linear(encoder.config.hidden_size, self.vocabulary.classes)

    @classmethod
    def inputs(cls, parts: dict) -> list[Input]:
        return [PixelInput()]

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return {"backbone": list(self.blip.parameters())}  # these take optim.backbone_lr

    def forward(self, batch: Batch) -> ModelOutput:
        pixels, blip = batch.inputs["pixels"], self.blip.model
        inputs = self.blip.processor(
            pixels.values, batch.texts, do_resize=False, padding=True, truncation=True, return_tensors="pt"
        ).to(self.device)
        # One image at a time, as the tower's attention takes more memory than all else.
        regions = [
            blip.vision_model(image, interpolate_pos_encoding=True)[0]
            for image in inputs.pixel_values.split(1)
        ]
        states = blip.text_encoder(
            inputs.input_ids, inputs.attention_mask, encoder_hidden_states=torch.cat(regions)[pixels.index]
        ).last_hidden_state
        return ModelOutput(self.head(states[:, 0]))
