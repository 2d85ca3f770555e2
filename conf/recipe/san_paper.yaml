# @package _global_
# SAN at the paper's sizes. The paper gives no rate for its SGD; san_table_paper.yaml has its authors'.
answers: 1000
targets: soft
batch_size: 100

sizes:
  embedding: ${on_data:[vqa, vqa2], 1000, 500} # the paper doubles the question models on VQA
  hidden: ${on_data:[vqa, vqa2], 1000, 500}
  filters: ${on_data:[vqa, vqa2], [256, 512, 512], [128, 256, 256]}
  attention: 512

regularization:
  region_dropout: 0.0
  channel_dropout: 0.0
  label_smoothing: 0.0

optim:
  name: adamw
  lr: 1e-3
  question_lr: null
  embedding_lr: null
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.05
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 1.0
  clip_each_tensor: false
  noise: 0.0

trainer:
  max_epochs: 12
