# Everything that training takes, so that a training command also says what to cache for it.
defaults:
  - config
  - _self_

splits: null # such as test or [train,val]; null: train, val, and any other whose files are there
verify: false # read every byte of the backbone's shards, and name those that have changed
repair: false # verify, and make the damaged shards again

hydra:
  job:
    name: extract
  help:
    template: |
      Cache a data set's image features and parsed questions, so that later jobs need no network.
      It takes vqa-train's arguments, and three keys of its own: splits, verify and repair.

      Examples:
        vqa-extract data=daquar backbone=vgg16
        vqa-extract data=vqa2 backbone=resnet101 trainer.devices=4 'splits=[train,val]'
        vqa-extract data=daquar backbone=dinov2_small model=recall
        vqa-extract data=vqa2 backbone=imported backbone.file=trainval_36.tsv
        vqa-extract data=daquar backbone=vgg16 repair=true

      Groups (GROUP=CHOICE):
      $APP_CONFIG_GROUPS
      Keys (KEY=VALUE):
      $CONFIG
