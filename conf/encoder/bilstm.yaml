_target_: vqa.models.memvqa.BiLSTMEncoder
name: bilstm
embedding: ${sizes.embedding}
hidden: ${sizes.hidden} # both directions together; `grid` for the grid's channels
dropout: 0.0 # on the word embeddings
