# @package _global_
# The papers' sizes, on a CNN's grids. The large data sets and the papers' presets choose it.
