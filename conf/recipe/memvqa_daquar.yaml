# @package _global_
# profile=small_data has a schedule of its own.
defaults:
  - optional memvqa_schedule: ${profile}
