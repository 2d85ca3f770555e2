# What the papers report of their own models, in percent, each from a single run.
#   SAN: Yang et al., "Stacked Attention Networks for Image Question Answering" (2016)
#   MemVQA: Ma et al., "Visual Question Answering with Memory-Augmented Networks" (2017)
#
# A figure stands beside a row whose settings include its table's and its own `when`; a list offers
# alternatives. `split` is what was scored, and `protocol` the settings that divide the data as the paper
# did. Scores have the names of metrics.json; `types` is the accuracy by answer or question type.
format: 1
tables:
  - source: SAN Table 1
    split: test
    protocol: {data.single_answer: true}
    when: {model: san, attention: stacked, memory: none, data: daquar}
    figures:
      - {when: {encoder: lstm, attention.layers: 1}, backbone: vgg16,
         accuracy: 28.9, wups_0.9: 34.7, wups_0.0: 68.5}
      - {when: {encoder: cnn, attention.layers: 1}, backbone: vgg16,
         accuracy: 29.2, wups_0.9: 35.1, wups_0.0: 67.8}
      - {when: {encoder: lstm, attention.layers: 2}, backbone: vgg16,
         accuracy: 29.3, wups_0.9: 34.9, wups_0.0: 68.1}
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 29.3, wups_0.9: 35.1, wups_0.0: 68.6}
  - source: SAN Table 2
    split: test
    protocol: {data.single_answer: true}
    when: {model: san, attention: stacked, memory: none, data: daquar_reduced}
    figures:
      - {when: {encoder: lstm, attention.layers: 1}, backbone: vgg16,
         accuracy: 45.2, wups_0.9: 49.6, wups_0.0: 84.0}
      - {when: {encoder: cnn, attention.layers: 1}, backbone: vgg16,
         accuracy: 45.2, wups_0.9: 49.6, wups_0.0: 83.7}
      - {when: {encoder: lstm, attention.layers: 2}, backbone: vgg16,
         accuracy: 46.2, wups_0.9: 51.2, wups_0.0: 85.1}
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 45.5, wups_0.9: 50.2, wups_0.0: 83.6}
  - source: SAN Tables 3 and 4
    split: test
    when: {model: san, attention: stacked, memory: none, data: cocoqa}
    figures:
      - {when: {encoder: lstm, attention.layers: 1}, backbone: vgg16,
         accuracy: 59.6, wups_0.9: 69.6, wups_0.0: 90.1,
         types: {object: 62.5, number: 49.0, color: 54.8, location: 51.6}}
      - {when: {encoder: cnn, attention.layers: 1}, backbone: vgg16,
         accuracy: 60.7, wups_0.9: 70.6, wups_0.0: 90.5,
         types: {object: 63.6, number: 48.7, color: 56.7, location: 52.7}}
      - {when: {encoder: lstm, attention.layers: 2}, backbone: vgg16,
         accuracy: 61.0, wups_0.9: 71.0, wups_0.0: 90.7,
         types: {object: 63.6, number: 49.8, color: 57.9, location: 52.8}}
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 61.6, wups_0.9: 71.6, wups_0.0: 90.9,
         types: {object: 64.5, number: 48.6, color: 57.9, location: 54.0}}
  - source: SAN Table 6
    split: [val2, test]
    protocol: {data.train_on: train+val, data.halves: true}
    when: {model: san, attention: stacked, memory: none, data: vqa, data.task: open_ended, answers: 1000}
    figures:
      - {when: {encoder: lstm, attention.layers: 1}, backbone: vgg16,
         accuracy: 56.6, types: {yes/no: 78.1, number: 41.6, other: 44.8}}
      - {when: {encoder: cnn, attention.layers: 1}, backbone: vgg16,
         accuracy: 56.9, types: {yes/no: 78.8, number: 42.0, other: 45.0}}
      - {when: {encoder: lstm, attention.layers: 2}, backbone: vgg16,
         accuracy: 57.3, types: {yes/no: 78.3, number: 42.2, other: 45.9}}
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 57.6, types: {yes/no: 78.6, number: 41.8, other: 46.4}}
  # The paper does not say what Table 5's model was trained on; train + val was the custom.
  - source: SAN Table 5
    split: test-dev
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: san, attention: stacked, memory: none, data: vqa, data.task: open_ended, answers: 1000}
    figures:
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 58.7, types: {yes/no: 79.3, number: 36.6, other: 46.1}}
  - source: SAN Table 5
    split: test
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: san, attention: stacked, memory: none, data: vqa, data.task: open_ended, answers: 1000}
    figures:
      - {when: {encoder: cnn, attention.layers: 2}, backbone: vgg16,
         accuracy: 58.9}
  - source: MemVQA Table 2
    split: test-dev
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: memvqa, encoder: bilstm, attention: coattention, data: vqa, data.task: open_ended}
    figures:
      - {when: {memory: [lrua, literal], answers: 1000}, backbone: vgg16,
         accuracy: 61.3, types: {yes/no: 81.3, number: 37.0, other: 49.6}}
      - {when: {memory: none, answers: 1000}, backbone: vgg16,
         accuracy: 60.4, types: {yes/no: 81.0, number: 34.5, other: 48.6}}
      - {when: {memory: [lrua, literal], answers: 2000}, backbone: vgg16,
         accuracy: 61.8, types: {yes/no: 81.2, number: 37.8, other: 50.7}}
      - {when: {memory: none, answers: 2000}, backbone: vgg16,
         accuracy: 60.8, types: {yes/no: 81.1, number: 35.6, other: 49.2}}
      - {when: {memory: [lrua, literal], answers: 3000}, backbone: vgg16,
         accuracy: 61.7, types: {yes/no: 81.1, number: 37.6, other: 50.6}}
      - {when: {memory: none, answers: 3000}, backbone: vgg16,
         accuracy: 60.8, types: {yes/no: 80.6, number: 35.5, other: 49.5}}
      - {when: {memory: [lrua, literal], answers: 1000}, backbone: resnet101,
         accuracy: 63.2, types: {yes/no: 80.9, number: 38.6, other: 53.6}}
      - {when: {memory: none, answers: 1000}, backbone: resnet101,
         accuracy: 62.8, types: {yes/no: 80.9, number: 38.6, other: 52.8}}
      - {when: {memory: [lrua, literal], answers: 2000}, backbone: resnet101,
         accuracy: 63.3, types: {yes/no: 81.1, number: 37.9, other: 53.8}}
      - {when: {memory: none, answers: 2000}, backbone: resnet101,
         accuracy: 62.5, types: {yes/no: 81.2, number: 37.9, other: 52.2}}
      - {when: {memory: [lrua, literal], answers: 3000}, backbone: resnet101,
         accuracy: 63.8, types: {yes/no: 81.5, number: 39.0, other: 54.0}}
      - {when: {memory: none, answers: 3000}, backbone: resnet101,
         accuracy: 62.5, types: {yes/no: 80.8, number: 36.2, other: 52.8}}
  - source: MemVQA Table 2
    split: test-dev
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: memvqa, encoder: bilstm, attention: coattention, data: vqa, data.task: multiple_choice}
    figures:
      - {when: {memory: [lrua, literal], answers: 1000}, backbone: vgg16,
         accuracy: 66.0, types: {yes/no: 81.4, number: 39.2, other: 58.9}}
      - {when: {memory: none, answers: 1000}, backbone: vgg16,
         accuracy: 65.4, types: {yes/no: 81.0, number: 37.2, other: 58.5}}
      - {when: {memory: [lrua, literal], answers: 2000}, backbone: vgg16,
         accuracy: 67.5, types: {yes/no: 81.3, number: 40.9, other: 61.6}}
      - {when: {memory: none, answers: 2000}, backbone: vgg16,
         accuracy: 66.9, types: {yes/no: 81.1, number: 38.7, other: 61.0}}
      - {when: {memory: [lrua, literal], answers: 3000}, backbone: vgg16,
         accuracy: 67.8, types: {yes/no: 81.1, number: 41.0, other: 62.5}}
      - {when: {memory: none, answers: 3000}, backbone: vgg16,
         accuracy: 67.3, types: {yes/no: 80.7, number: 39.7, other: 62.1}}
      - {when: {memory: [lrua, literal], answers: 1000}, backbone: resnet101,
         accuracy: 68.5, types: {yes/no: 81.0, number: 41.3, other: 64.0}}
      - {when: {memory: none, answers: 1000}, backbone: resnet101,
         accuracy: 68.4, types: {yes/no: 81.0, number: 41.3, other: 63.7}}
      - {when: {memory: [lrua, literal], answers: 2000}, backbone: resnet101,
         accuracy: 68.6, types: {yes/no: 81.2, number: 40.9, other: 64.2}}
      - {when: {memory: none, answers: 2000}, backbone: resnet101,
         accuracy: 68.2, types: {yes/no: 81.2, number: 40.9, other: 63.3}}
      - {when: {memory: [lrua, literal], answers: 3000}, backbone: resnet101,
         accuracy: 69.5, types: {yes/no: 81.6, number: 42.1, other: 65.2}}
      - {when: {memory: none, answers: 3000}, backbone: resnet101,
         accuracy: 68.6, types: {yes/no: 80.9, number: 40.0, other: 64.6}}
  # Table 1's test-dev figures are rows of Table 2, which shows their number of answers: for VGG, 3000 in
  # multiple choice and 2000 in the open-ended task. Test-standard is taken to use the same models.
  - source: MemVQA Table 1
    split: test
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: memvqa, encoder: bilstm, attention: coattention, data: vqa, memory: [lrua, literal]}
    figures:
      - {when: {data.task: multiple_choice, answers: 3000}, backbone: vgg16,
         accuracy: 67.4, types: {yes/no: 81.2, number: 39.3, other: 61.7}}
      - {when: {data.task: open_ended, answers: 2000}, backbone: vgg16,
         accuracy: 62.3, types: {yes/no: 81.2, number: 36.4, other: 51.7}}
      - {when: {data.task: multiple_choice, answers: 3000}, backbone: resnet101,
         accuracy: 69.4, types: {yes/no: 81.6, number: 40.9, other: 65.1}}
      - {when: {data.task: open_ended, answers: 3000}, backbone: resnet101,
         accuracy: 64.1, types: {yes/no: 81.7, number: 37.6, other: 54.7}}
  # Table 4's other three figures are rows of Table 2.
  - source: MemVQA Table 4
    split: test-dev
    protocol: {data.train_on: train+val, data.halves: false}
    when: {model: memvqa, encoder: bilstm, attention: coattention, data: vqa, memory: [lrua, literal]}
    figures:
      - {when: {data.task: multiple_choice, answers: 4000}, backbone: resnet101,
         accuracy: 69.3}
  - source: MemVQA Table 3
    split: test
    when: {model: memvqa, encoder: bilstm, attention: coattention, memory: [lrua, literal],
           data: visual7w, data.task: multiple_choice, answers: 5000}
    figures:
      - {when: {data.with_vqa: false}, backbone: resnet101,
         accuracy: 59.4, types: {what: 59.0, where: 63.2, when: 75.7, who: 60.3, why: 56.2, how: 52.0}}
      - {when: {data.with_vqa: true}, backbone: resnet101,
         accuracy: 62.8, types: {what: 62.2, where: 68.9, when: 76.8, who: 66.4, why: 57.8, how: 52.9}}
