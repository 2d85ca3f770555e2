# @package _global_
defaults:
  - override /backbone: vlm
  - override /encoder: null
  - override /attention: null
  - override /memory: none
  - override /recipe: vlm

model:
  _target_: vqa.models.vlm.VLM
  name: vlm
  pretrained: HuggingFaceTB/SmolVLM-256M-Instruct # a hub name, NAME@COMMIT, or a folder
  prompt: "{question}" # with an adapter, which learns the answers' form
  zero_shot_prompt: "{question}\nGive a very brief answer."
  lora_rank: 16
  lora_alpha: 32.0
  max_new_tokens: 16 # where a written answer is cut off
