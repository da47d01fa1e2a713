# A small model of your own, in minutes on a laptop. With your files in text/, from the repository:
#
#   glotta tokenizer train text/ --vocab-size 8192 --output tokenizer
#   glotta train recipes/pretrain-laptop.yaml
#   glotta generate runs/laptop --prompt "Era uma vez"
output: ../runs/laptop
model:
  architecture: llama
  size: 3m
  init: zero_outputs
  tokenizer: ../tokenizer
data:
  train: ../text
  max_length: 256
train:
  tokens: 500_000
  batch_size: 8
  eval_every: 50
