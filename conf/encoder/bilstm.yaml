_target_: vqa.nn.encoders.BiLSTMEncoder
name: bilstm
embedding: ${sizes.embedding}
hidden: ${sizes.hidden} # both directions together; `grid` for the grid's channels
dropout: 0.0 # on the word embeddings
