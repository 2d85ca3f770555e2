# Everything that training takes, as each fold is a short training run.
defaults:
  - config
  - _self_

folds: 3 # each is answered by a model that was trained on the others
splits: null # such as train or [train,val]; null: every labelled row, except a public benchmark's test split
shown: 200 # the most entries in each list of review.html; the CSV files have all

hydra:
  job:
    name: review
  help:
    template: |
      Find the labels that are probably wrong, by cross-validation on the cached features.
      It writes suspects.csv, spellings.csv, conflicts.csv and review.html, and changes no label.
      It takes vqa-train's arguments, and three keys of its own: folds, splits and shown.

      Examples:
        vqa-review experiment=best data=custom data.questions=questions.csv data.images=pictures hydra.run.dir=review
        vqa-review model=recall data=slake splits=train

      Groups (GROUP=CHOICE):
      $APP_CONFIG_GROUPS
      Keys (KEY=VALUE):
      $CONFIG
