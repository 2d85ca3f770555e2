_target_: vqa.models.san.LSTMEncoder
name: lstm
embedding: ${sizes.embedding}
hidden: ${sizes.hidden}
dropout: 0.0 # on the word embeddings
