# Chinese pretraining of a small Qwen2 from random weights, on Parquet files with a `text` column. First:
#
#   glotta tokenizer train data/zh --vocab-size 32000 --output tokenizers/zh
output: ../runs/zh-qwen2
model:
  architecture: qwen2
  config: zh-qwen2.config.json
  tokenizer: ../tokenizers/zh
data:
  train: ../data/zh/*.parquet
  max_length: 1024
train:
  epochs: 1
  batch_size: 64
  optimizer: adamw
  learning_rate: 1e-4
  weight_decay: 0.1
  schedule: cosine
  precision: bf16
  eval_every: 100
checkpoint: {every: 100, keep: 3}
log: {to: [tensorboard]}
