# Your own questions and pictures; see docs/own-data.md.
_target_: vqa.data.custom.CustomDataset
name: custom

questions: null  # the table that is divided into the three splits: a file, a list, a pattern or a folder
images: null  # the folder of the pictures, if they are not beside the table or in it
train: null  # or a table per split, in place of `questions`
val: null
test: null

columns:  # the header of each column, where it is not the name on the left; or item.field; or a position from 0
  image: null
  question: null
  answer: null
  split: null
  group: null
  question_id: null
  type: null  # or a list: each column is a breakdown of the scores
  choices: null  # or a list, with a column for each choice
  choice: null  # the right choice, where `answer` holds typed answers

where: {}  # data.where.COLUMN=VALUE, or a list of values, keeps only those rows
splits:  # which values of the split column mean which split, as in data.splits.test=[A,B]
  train: null
  val: null
  test: null

task: open_ended  # or multiple_choice: rows without choices are still answered freely
metric: null  # or normalised, anls or relaxed; by default the answers' kind decides
answer_kind: auto  # what an answer cell holds: text, alternatives, set, or index (of a choice, from 0)
separator: null  # what parts the answers or choices in a cell, if they are not written as a list
encoding: utf-8
sheet: null  # needed only if several sheets of a workbook hold questions

val_fraction: 0.1  # shares of the images, or of the groups, where the table does not mark the split
test_fraction: 0.1
fold: null  # 0 to folds - 1: cross-validation on everything but the test split
folds: 5
reader_version: 2  # 1 divides by the images' names, as checkpoints of formats 1 and 2 were trained
