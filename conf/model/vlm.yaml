# @package _global_
defaults:
  - override /backbone: vlm
  - override /encoder: null
  - override /attention: null
  - override /memory: none

model:
  _target_: vqa.models.vlm.VLM
  name: vlm
  pretrained: HuggingFaceTB/SmolVLM-256M-Instruct # a hub name, NAME@COMMIT, or a folder
  prompt: "{question}" # with an adapter, which learns the answers' form
  zero_shot_prompt: "{question}\nGive a very brief answer."
  lora_rank: 16
  lora_alpha: 32.0
  max_new_tokens: 16 # where a written answer is cut off

answers: null
targets: consensus
batch_size: 16

optim:
  lr: 5e-4
  weight_decay: 0.0

trainer:
  max_epochs: 3 # 0: zero-shot
  log_every_n_steps: 10
