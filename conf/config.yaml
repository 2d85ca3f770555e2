# A later entry may choose for an earlier one: the data set its profile, the profile its backbone, and the
# model its parts and its recipe. The command line can still choose others.
defaults:
  - common
  - _self_
  - backbone: siglip_base
  - profile: small_data
  - data: easy_vqa
  - encoder: cnn
  - attention: stacked
  - memory: none
  - trainer: default
  - logger: csv
  - recipe: default
  - model: san
  - optional recipe@_global_: ${model}_${data} # yours, in a --config-dir
  - experiment: null

data_dir: ${oc.env:VQA_DATA_DIR,data}
seed: 0
questions_per_image: null # the most of a picture's questions that stay together in a batch; null for all
text_model: sentence-transformers/all-MiniLM-L6-v2 # for encoder=pretrained, memory=balanced and recall
fusion_model: null # a BLIP for VQA, whose states recall and ensemble then read too; experiment=best names one
compile: false # torch.compile the attention
save_every: 2000 # steps between saves of last.ckpt within an epoch
resume: false # true: the run in this folder; or a run's folder or last.ckpt
init_from: null # a checkpoint whose weights start this run

# These hold for every backbone, beside the keys of its own file.
backbone:
  tune: 0 # how many of the image network's last blocks are trained
  views: 0 # further crops of each training picture, which are cached too
  flip: false # mirror every other view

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
