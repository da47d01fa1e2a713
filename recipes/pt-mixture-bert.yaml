# Portuguese masked-LM pretraining on a weighted mixture, after GlórIA: a BERT-base. First:
#
#   glotta tokenizer train data/pt --kind wordpiece --vocab-size 30522 --output tokenizers/pt-wordpiece
output: ../runs/pt-bert
model:
  architecture: bert
  config: {hidden_size: 768, num_hidden_layers: 12, num_attention_heads: 12, intermediate_size: 3072}
  tokenizer: ../tokenizers/pt-wordpiece
data:
  # Each corpus is a folder of JSON Lines files with a `text` field. Weights are shares of tokens, and need not sum to 1.
  # For a quick trial, take a slice of one: data.train.2.sample=10000
  train:
    - {path: ../data/pt/corpus-1, weight: 0.10}
    - {path: ../data/pt/corpus-2, weight: 0.08}
    - {path: ../data/pt/corpus-3, weight: 0.63}
    - {path: ../data/pt/corpus-4, weight: 0.06}
    - {path: ../data/pt/corpus-5, weight: 0.08}
    - {path: ../data/pt/corpus-6, weight: 0.06}
  max_length: 512
train:
  objective: masked
  epochs: 1                  # or steps; a source that runs out repeats
  batch_size: 512
  optimizer: adamw           # or radam
  learning_rate: 1e-4
  schedule: cosine_restarts
  cycles: 4
  clip_norm: 3.0
  precision: bf16            # or fp16
  strategy: deepspeed        # ZeRO-2; or auto, which needs no extra
  eval_every: 1000
checkpoint: {every: 1000}
log:
  to: [wandb]
  project: gloria
  env_file: ../.env          # WANDB_API_KEY=...
