_target_: vqa.nn.encoders.LSTMEncoder
name: lstm
embedding: ${sizes.embedding}
hidden: ${sizes.hidden}
dropout: 0.0 # on the word embeddings
