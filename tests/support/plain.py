"""The oracle: transformers and peft as they come, on each example alone, with masks found another way."""

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer


def plain_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32)


def chatml_example(tokenizer, messages):
    ids = tokenizer.apply_chat_template(messages, return_dict=False)
    labels = [-100] * len(ids)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(tokenizer.apply_chat_template(messages[:index], add_generation_prompt=True, return_dict=False))
            end = ids.index(tokenizer.convert_tokens_to_ids("<|im_end|>"), start) + 1
            labels[start:end] = ids[start:end]
    return ids, labels


def mean_loss(model, examples):
    """Over all target tokens, as one large batch would give it."""
    counts = [sum(label != -100 for label in labels[1:]) for _, labels in examples]
    losses = [model(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss for ids, labels in examples]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def loss_in_peft(run, records):
    tokenizer, model = AutoTokenizer.from_pretrained(run.model), AutoPeftModelForCausalLM.from_pretrained(run.model)
    return mean_loss(model, [chatml_example(tokenizer, record["messages"]) for record in records]).item()
