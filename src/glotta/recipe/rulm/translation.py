"""Translating a whole rulm config into a recipe. For an absent key, the default of rulm's scripts is written out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe.commented import Setting, commented_yaml, inline
from glotta.recipe.document import parse_yaml
from glotta.recipe.loading import load_recipe
from glotta.recipe.rulm.config import Config
from glotta.recipe.rulm.trainer import trainer_settings

_LLAMA_TARGETS = ["q_proj", "v_proj"]


def translate(path: Path, train: str, validation: str) -> str:
    """The recipe as commented YAML. Whatever departs from the config is named there, and in the log."""
    config = Config(path)
    _refuse_other_jobs(config)
    quantize = _quantization(config)
    settings = [
        Setting("output", config.take("trainer.output_dir", str, f"runs/{path.stem}"), "relative to this file"),
        Setting("seed", config.take("trainer.seed", int, 42)),
        *_model(config, quantize),
        *_lora(config),
        *_data(config, train, validation),
        *trainer_settings(config, activation_checkpointing=_checkpoints_activations(config, quantize)),
    ]
    if ignored := config.left_over():
        config.notes.append(f"Ignored, having no counterpart: {', '.join(ignored)}.")
    text = commented_yaml([f"Imported from rulm's {path.name}.", *config.notes], settings)
    try:
        load_recipe(parse_yaml(text))
    except UserError as error:
        raise UserError(f"{path} has a value that cannot be trained with. Correct it there.", f"{error}") from None
    for note in config.notes:
        log.warning("%s: %s", path.name, note)
    return text


def _refuse_other_jobs(config: Config) -> None:
    """Raise if the config asks for a kind of model or a training method that glotta does not support."""
    causal_only = "glotta trains causal models. Start from a config for one."
    if config.take("model_type", str, "causal") != "causal":
        raise config.refusal("model_type", "is not a causal model, and seq2seq is not supported", causal_only)
    for method in ("kto", "orpo"):
        if config.has(method):
            remedy = "For preferences, give chosen/rejected pairs to `glotta init`, which sets up DPO."
            raise config.refusal(method, f"asks for {method.upper()}, which is not supported", remedy)
    if (task := config.take("lora.task_type", str, "CAUSAL_LM")) != "CAUSAL_LM":
        job = {"SEQ_CLS": "a reward model", "SEQ_2_SEQ_LM": "a seq2seq model"}.get(task, "another kind of model")
        raise config.refusal("lora.task_type", f"trains {job}, which is not supported", causal_only)
    if "galore" in config.take("trainer.optim", str, ""):
        remedy = "To save memory, use adamw_8bit or LoRA."
        raise config.refusal("trainer.optim", "asks for GaLore, which is not supported", remedy)


def _quantization(config: Config) -> str | None:
    asked = [key for key in ("load_in_8bit", "load_in_4bit") if config.take(key, bool, False)]
    if len(asked) > 1:
        raise config.refusal("load_in_4bit", "contradicts load_in_8bit=true", "Keep one of them.")
    if asked and not config.has("lora"):
        raise config.refusal(asked[0], "freezes every weight, so nothing would train", "Add lora, or remove this key.")
    return {"load_in_8bit": "int8", "load_in_4bit": "nf4"}[asked[0]] if asked else None


def _checkpoints_activations(config: Config, quantize: str | None) -> bool:
    """Whether to use activation checkpointing. rulm does for any quantized model, whatever `trainer` says."""
    asked = config.take("trainer.gradient_checkpointing", bool, False)
    return bool(config.take("lora.use_gradient_checkpointing", (bool, str), quantize)) or asked


def _model(config: Config, quantize: str | None) -> Iterator[Setting]:
    for theirs, ours in (("model_name", "model.base"), ("tokenizer_name", "model.tokenizer")):
        if name := config.take(theirs, str):
            folder = config.find(name)
            if not folder and name.startswith(("models/", ".", "/")):
                config.notes.append(f"The folder {name} is not here. Set {ours} to where it is, or to a hub id.")
            yield Setting(ours, str(folder or name))
    if quantize:
        yield Setting("model.quantize", quantize)


def _lora(config: Config) -> Iterator[Setting]:
    """The settings of the recipe's lora section, with peft's defaults."""
    if not config.has("lora"):
        return
    config.agree({"lora.bias": "none", "lora.inference_mode": False})
    yield Setting("lora.rank", config.take("lora.r", int, 8))
    yield Setting("lora.alpha", config.take("lora.lora_alpha", float, 8))
    yield Setting("lora.dropout", config.take("lora.lora_dropout", float, 0.0))
    yield Setting("lora.targets", _targets(config))
    if modules := config.take("lora.modules_to_save", list):
        yield Setting("lora.modules_to_save", modules)
    if config.take("lora.use_rslora", bool):
        yield Setting("lora.rslora", True)


def _targets(config: Config) -> list[str] | str:
    targets = config.take("lora.target_modules", (list, str))
    if targets is None:
        config.notes.append("Without lora.target_modules, peft chooses by architecture. The recipe has Llama's.")
        return _LLAMA_TARGETS
    if isinstance(targets, str) and targets != "all-linear":
        raise config.refusal(
            "lora.target_modules", "is a pattern", f"List the modules, as in {inline(_LLAMA_TARGETS)}."
        )
    return targets


def _data(config: Config, train: str, validation: str) -> Iterator[Setting]:
    # Early scripts default to single instructions, and later ones know only chats.
    length = config.take("max_tokens_count", int)
    mode = config.take("mode", str, "instruct" if length is None else "chat")
    if mode not in ("chat", "instruct"):
        raise config.refusal("mode", "is not a mode of rulm's", 'Use "chat" or "instruct".')
    columns = _columns(config) if mode == "instruct" else {}
    rate = config.take("sample_rate", float, 1)
    yield Setting("data.train", _source(train, config.take("train_sample_rate", float, rate), columns))
    yield Setting("data.validation", _source(validation, config.take("val_sample_rate", float, rate), columns))
    yield from _chat_prompts(config) if mode == "chat" else _instruction_prompts(config)
    yield Setting("data.loss_on", "assistant" if config.take("only_target_loss", bool, True) else "all")


def _columns(config: Config) -> dict[str, str]:
    fields = {"input": config.take("source_field", str, "input"), "output": config.take("target_field", str, "output")}
    return {ours: theirs for ours, theirs in fields.items() if ours != theirs}


def _source(path: str, rate: float, columns: dict[str, str]) -> Any:
    options: dict[str, Any] = {"sample": float(rate)} if rate < 1 else {}
    options |= {"columns": columns} if columns else {}
    return [{"path": path} | options] if options else path


def _chat_prompts(config: Config) -> Iterator[Setting]:
    yield Setting("data.max_length", _required(config, "max_tokens_count"))
    if template := _template_file(config):
        yield Setting("data.template", str(template), "its system prompt goes to conversations that have none")


def _instruction_prompts(config: Config) -> Iterator[Setting]:
    limits = [_required(config, f"max_{part}_tokens_count") for part in ("source", "target")]
    template = _template_file(config)
    config.notes.append(
        f"The prompt wordings in {template.name if template else 'the default template, ru_alpaca_template.json,'} "
        "have no counterpart. The recipe has the built-in Alpaca prompt: give it your wording with data.preamble."
    )
    comment = "max_source_tokens_count + max_target_tokens_count; a longer record is dropped, not cut"
    yield Setting("data.max_length", sum(limits), comment)
    yield Setting("data.template", "alpaca")


def _template_file(config: Config) -> Path | None:
    if (name := config.take("templates_path", str)) is None:
        return None
    if (file := config.find(name)) and file.is_file():
        return file
    remedy = "Put it in the config's folder or its parent, or correct the path."
    raise config.refusal("templates_path", "names a template file that is absent", remedy)


def _required(config: Config, key: str) -> int:
    if (value := config.take(key, int)) is None:
        raise config.refusal(key, "is missing", "Add it: rulm needs it too.")
    return value
