cache_dir: ${oc.env:VQA_CACHE_DIR,${user_cache:}}
download: false
skip_bad_images: false
batch_size: 8
workers: null
grids_on_device: null
data_dir: ${oc.env:VQA_DATA_DIR,data}
seed: 0
questions_per_image: null
text_model: text
compile: false
save_every: 2000
resume: false
init_from: null
backbone:
  tune: 0
  views: 0
  flip: false
  name: resnet18
  size: 32
  weights: random
  layer: 2
  precision: float32
  storage: float16
data:
  _target_: vqa.data.custom.CustomDataset
  name: custom
  questions: questions.csv
  images: pictures
  train: null
  val: null
  test: null
  columns:
    image: null
    question: null
    answer: null
    split: null
    group: null
    question_id: null
    type: null
    choices: null
    choice: null
  where: {}
  splits:
    train: null
    val: null
    test: null
  task: open_ended
  metric: null
  answer_kind: auto
  separator: null
  encoding: utf-8
  sheet: null
  val_fraction: 0.1
  test_fraction: 0.1
  fold: null
  folds: 5
  reader_version: 2
encoder:
  _target_: vqa.models.memvqa.BiLSTMEncoder
  name: bilstm
  embedding: ${sizes.embedding}
  hidden: ${sizes.hidden}
  dropout: 0.0
attention:
  _target_: vqa.models.memvqa.CoAttention
  name: coattention
  hidden: ${sizes.attention}
  project: true
memory:
  _target_: vqa.models.lrua.LRUAMemory
  name: lrua
  slots: 24
  decay: 0.95
  sharpness: 20.0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32
  max_epochs: 3
  min_epochs: null
  max_steps: 7
  min_steps: null
  max_time: null
  accumulate_grad_batches: 1
  limit_train_batches: null
  limit_val_batches: null
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_progress_bar: false
  fast_dev_run: false
  deterministic: null
  benchmark: null
  detect_anomaly: false
  profiler: null
  gradient_clip_val: null
logger:
  name: csv
answers: ${on_data:[visual7w], 5000, 3000}
targets: consensus
sizes:
  embedding: 8
  hidden: 16
  filters:
  - 4
  - 6
  - 6
  attention: 8
regularization:
  region_dropout: 0.7
  channel_dropout: 0.1
  label_smoothing: 0.1
optim:
  name: adamw
  lr: 0.003
  question_lr: 0.003
  embedding_lr: null
  backbone_lr: 5.0e-05
  momentum: 0.9
  betas:
  - 0.9
  - 0.999
  weight_decay: 0.05
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 0.1
  clip_each_tensor: false
  noise: 1.0e-10
model:
  _target_: vqa.models.memvqa.MemVQA
  name: memvqa
  hidden: ${sizes.hidden}
  dropout: 0.3
  normalize: true
  prior_penalty: 0.0
