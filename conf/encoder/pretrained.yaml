# Reads the word states of `text_model`.
_target_: vqa.models.recall.PretrainedEncoder
name: pretrained
hidden: ${sizes.hidden}
dropout: 0.1 # on the word states
