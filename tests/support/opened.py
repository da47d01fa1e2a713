"""What plain transformers, of either major version, makes of a folder. `python opened.py FOLDER FILE` saves that."""

import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoTokenizer

TEXT = " The river's 1234567 stones.  Não há coração, às 9h45!\n\nВсё смешалось. ка роми шеды 满纸荒唐言 नमस्ते 🙂 "
CHAT = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "the cat"}]


def tokenizer_in(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = TEXT + " a".join(sorted(tokenizer.get_added_vocab()))
    return {
        "inputs": dict(tokenizer(text)),
        "pair": dict(tokenizer("the cat", TEXT)),
        "decoded": [tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=skip) for skip in (False, True)],
        "special": sorted(set(tokenizer.all_special_ids)),
        "named": {key: getattr(tokenizer, f"{key}_token_id", None) for key in ("bos", "eos", "pad", "mask", "image")},
        "size": len(tokenizer),
        "padding_side": tokenizer.padding_side,
        "chat": tokenizer.chat_template and tokenizer.apply_chat_template(CHAT, return_dict=False),
    }


@torch.no_grad()
def model_in(folder, ids):
    import transformers

    config = AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    model, report = kind.from_pretrained(folder, dtype="auto", attn_implementation="eager", output_loading_info=True)
    stops = model.generation_config.eos_token_id if model.can_generate() else None
    facts = {"dtype": str(model.get_input_embeddings().weight.dtype), "missing": sorted(report["missing_keys"])}
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return facts | {"stops": stops, "logits": model(input_ids=torch.tensor([ids])).logits[0]}


def opened(folder):
    found = tokenizer_in(folder)
    if Path(folder, "config.json").exists():
        found |= model_in(folder, AutoTokenizer.from_pretrained(folder)(TEXT).input_ids)
    return found


if __name__ == "__main__":
    torch.save(opened(sys.argv[1]), sys.argv[2])
