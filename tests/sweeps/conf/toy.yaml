# The project's sweep settings around a job that trains nothing.
defaults:
  - _self_
  - logger: csv

seed: 0
note: ""
plan: succeed
resume: null
data_dir: ${oc.env:VQA_DATA_DIR,data}
trainer:
  accelerator: auto
  devices: 1

hydra:
  sweep:
    dir: multirun/${sweep_name:}
    subdir: ${job_name:}
