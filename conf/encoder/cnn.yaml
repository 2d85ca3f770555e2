_target_: vqa.models.san.CNNEncoder
name: cnn
embedding: ${sizes.embedding}
filters: ${sizes.filters} # unigram, bigram, trigram
dropout: 0.0 # on the word embeddings
