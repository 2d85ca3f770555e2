# @package _global_
# The paper doubles the question models on VQA.
sizes:
  embedding: 1000
  hidden: 1000
  filters: [256, 512, 512]
