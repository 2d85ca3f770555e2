# Your own questions and pictures; see docs/own-data.md.
_target_: vqa.data.custom.CustomDataset
name: custom

questions: null  # one CSV, TSV, JSON, JSON Lines or xlsx table, which is divided into the three splits
images: null  # the folder that the image column is relative to
train: null  # or a table per split, in place of `questions`
val: null
test: null

columns:  # the header of each column, where it is not the name on the left
  image: null
  question: null
  answer: null
  split: null
  group: null
  question_id: null
  type: null
  choices: null

task: open_ended  # or multiple_choice, if every row has choices
separator: null  # what parts the answers or choices in a cell, if they are not written as a list
encoding: utf-8
sheet: null  # needed only if several sheets of a workbook hold questions

val_fraction: 0.1  # shares of the images, or of the groups, where the table does not mark the split
test_fraction: 0.1
fold: null  # 0 to folds - 1: cross-validation on everything but the test split
folds: 5
