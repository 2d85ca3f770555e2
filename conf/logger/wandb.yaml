# Weights & Biases, beside the CSV log.
name: wandb
project: vqa
entity: null  # null: your default entity
group: null  # null: the name of the sweep's folder
offline: false  # true: write under RUN/wandb and upload later with `wandb sync`
examples: 16  # validation questions shown with their attention when training ends; 0 for none
