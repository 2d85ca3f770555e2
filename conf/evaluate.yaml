defaults:
  - common
  - _self_
  - profile: null
  - data: null # the checkpoint's, unless given
  - trainer: default
  - override profile: null # a data set names a profile, which only training takes

checkpoint: null # a file, a folder that save_pretrained wrote, or a hub name
predictions: null # any system's answers to score instead of a checkpoint
prediction_column: null # the field of that file that holds them, where it is not plain
split: val
data_dir: ${oc.env:VQA_DATA_DIR,null} # null: where the checkpoint's run found it, else data/
backbone_weights: null # where the frozen image network, or the imported features, are now
text_model: null # where the frozen text model is now
fusion_model: null # where the frozen fusion network is now
risk: null # such as 0.1: answer only where the error rate stays under that
pictures: own # shuffled: score each question against another picture too
calibrate: false # fit the confidence and the warnings anew, into calibrated.ckpt
gallery: 60 # examples pictured in gallery.html; 0 for no page
trust: false # let the checkpoint name classes from outside this project, which runs their code

hydra:
  job:
    name: evaluate
  help:
    template: |
      Score a checkpoint, or any system's answers, on one split.

      Examples:
        vqa-evaluate checkpoint=RUN/checkpoints/best.ckpt split=test
        vqa-evaluate checkpoint=RUN/checkpoints/best.ckpt split=test data.task=multiple_choice
        vqa-evaluate checkpoint=RUN/checkpoints/best.ckpt split=test risk=0.1
        vqa-evaluate checkpoint=RUN/checkpoints/best.ckpt pictures=shuffled
        vqa-evaluate data=cocoqa split=test predictions=answers.jsonl

      Keys (KEY=VALUE):
      $CONFIG
