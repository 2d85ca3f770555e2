# Weights & Biases, beside the CSV log.
name: wandb
project: vqa
entity: null  # null: your default entity
group: null  # null: the name of the sweep's folder
offline: false  # true: write under RUN/wandb and upload later with `wandb sync`
examples: null  # validation questions sent with their pictures; null: 16 of a public benchmark, none of your own
