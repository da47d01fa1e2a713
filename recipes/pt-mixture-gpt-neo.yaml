# Portuguese pretraining on a weighted mixture, after GlórIA: a GPT-Neo of 1.3 billion parameters. First:
#
#   glotta tokenizer train data/pt --vocab-size 50257 --output tokenizers/pt-bpe
#
# To start from English weights instead, put `base: EleutherAI/gpt-neo-1.3B` in place of architecture and config. The
# embeddings are carried over to the tokenizer.
output: ../runs/pt-gpt-neo
model:
  architecture: gpt_neo      # or gpt2, or bloom
  config: {hidden_size: 2048, num_hidden_layers: 24, num_attention_heads: 16}
  tokenizer: ../tokenizers/pt-bpe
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
