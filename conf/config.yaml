# A model comes after its parts so that it can choose them, and the command line can still choose others.
defaults:
  - common
  - _self_
  - backbone: resnet50
  - profile: small_data
  - data: easy_vqa
  - encoder: cnn
  - attention: stacked
  - memory: none
  - trainer: default
  - logger: csv
  - model: san
  - optional recipe@_global_: ${model}_${profile}
  - optional recipe: ${model}_${data}
  - experiment: null

data_dir: ${oc.env:VQA_DATA_DIR,data}
answers: 1000 # the classifier's most frequent answers; null for all
targets: soft # soft: the human answers' shares; consensus: the one agreed answer
seed: 0
questions_per_image: null # the most of a picture's questions that stay together in a batch; null for all
text_model: sentence-transformers/all-MiniLM-L6-v2 # for encoder=pretrained, memory=balanced and recall
compile: false # torch.compile the attention
save_every: 2000 # steps between saves of last.ckpt within an epoch
resume: false # true: the run in this folder; or a run's folder or last.ckpt
init_from: null # a checkpoint whose weights start this run

# These hold for every backbone, beside the keys of its own file.
backbone:
  tune: 0 # how many of the image network's last blocks are trained
  views: 0 # further crops of each training picture, which are cached too
  flip: false # mirror every other view

# Any part takes its widths from here, so a model's sizes hold when a part is swapped.
sizes:
  embedding: 500
  hidden: 500
  filters: [128, 256, 256]
  attention: 512

regularization:
  region_dropout: 0.0 # the share of each picture's regions that a step leaves out
  channel_dropout: 0.0 # the share of each picture's channels that a step sets to zero
  label_smoothing: 0.0

optim:
  name: adamw # adamw, adam or sgd
  lr: 1e-3
  question_lr: null # the encoder's rate; null: lr
  embedding_lr: null # the word embeddings' rate; null: the encoder's
  backbone_lr: 5e-5 # the rate of the blocks that backbone.tune trains
  momentum: 0.9 # of sgd
  betas: [0.9, 0.999] # of adam and adamw
  weight_decay: 0.05
  schedule: cosine # cosine, exponential or constant
  decay: 0.9 # the exponential schedule's factor an epoch
  warmup: 0.05 # share of the run
  clip: 1.0 # the gradient's largest norm; null for none
  clip_each_tensor: false
  noise: 0.0 # eta: gradient noise has variance eta / (1 + step)^0.55

hydra:
  job:
    name: train
  sweep:
    dir: multirun/${sweep_name:}
    subdir: ${job_name:}
  help:
    template: |
      Train a model, extracting any image features that are missing.

      Examples:
        vqa-train experiment=demo
        vqa-train model=memvqa data=vqa answers=3000
        vqa-train data=custom data.questions=questions.csv data.images=pictures
        vqa-train -m model=memvqa data=daquar memory=none,lrua seed=0,1,2 logger=wandb
        vqa-train resume=outputs/2026-01-31/12-00-00

      Groups (GROUP=CHOICE):
      $APP_CONFIG_GROUPS
      Keys (KEY=VALUE):
      $CONFIG
