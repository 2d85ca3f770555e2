# @package _global_
answers: 5000 # as in the paper
