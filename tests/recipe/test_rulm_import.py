import json
import re

import pytest
import yaml

import glotta
from glotta.recipe.commented import Setting, commented_yaml
from glotta.recipe.document import parse_yaml
from tests.support import tiny

CONFIGS = tiny.SHARED / "rulm" / "configs"
REFUSED = {
    **dict.fromkeys(["fred_deepspeed", "mt0_large_deepspeed", "mt0_xl_lora", "mt0_xxl_deepspeed"], "seq2seq"),
    **dict.fromkeys(["mt0_xxl_mt_lora", "rut5_base_plain", "rut5_large_plain"], "seq2seq"),
    **dict.fromkeys(["llama_7b_lora", "llama_13b_lora", "saiga_aya23_8b_m1"], "template file that is absent"),
    "saiga_kto": "KTO",
    "saiga_orpo": "ORPO",
    "saiga_reward": "a reward model",
    "saiga_llama3_8b_galore": "GaLore",
}


@pytest.fixture
def config_with(tmp_path):
    def write(**keys):
        path = tmp_path / "rulm" / "configs" / "saiga.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"model_name": "a/b", "max_tokens_count": 256, "trainer": {}} | keys, indent=2))
        return path

    return write


def imported(config):
    return glotta.load_recipe(yaml.safe_load(glotta.import_rulm(config, train="t.jsonl", val="v.jsonl"))).flat()


def assert_has(recipe, expected):
    assert {key: recipe[key] for key in expected} == expected


@tiny.needs_shared_data
def test_each_real_config_imports_or_is_refused_with_its_reason(cli):
    configs = sorted(CONFIGS.glob("*.json"))
    assert len(configs) == 57
    for path in configs:
        status, output, error = cli("import", "rulm", path, "--train", "t.jsonl", "--val", "v.jsonl")
        if path.stem in REFUSED:
            assert (status, output, REFUSED[path.stem] in error) == (2, "", True), path
            continue
        recipe, trainer = glotta.load_recipe(parse_yaml(output)), json.loads(path.read_bytes())["trainer"]
        batch_size = trainer["per_device_train_batch_size"] * trainer["gradient_accumulation_steps"]
        assert (recipe.train.batch_size, recipe.train.learning_rate) == (batch_size, trainer["learning_rate"]), path


@tiny.needs_shared_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "saiga2_7b",
            {"model.quantize": "int8", "lora.rank": 16, "lora.alpha": 16, "lora.dropout": 0.05, "seed": 42}
            | {"data.max_length": 4096, "data.template": str(CONFIGS.parent / "internal_prompts" / "saiga_v2.json")}
            | {"train.epochs": 5, "train.schedule": "cosine", "train.warmup_steps": 50, "train.precision": "bf16"}
            | {"train.eval_every": 50, "checkpoint.keep": 1, "checkpoint.keep_best": True, "log.every": 2},
        ),
        (
            "saiga_llama3_8b_m2",
            {"model.quantize": "nf4", "lora.rslora": True, "lora.modules_to_save": ["lm_head"], "seed": 1337}
            | {"train.optimizer": "adamw_8bit", "train.activation_checkpointing": True, "train.batch_size": 16},
        ),
        (
            "saiga_llama3_8b",
            {"train.optimizer": "paged_adamw_8bit", "train.weight_decay": 0.01, "train.eval_every": 16},
        ),
        ("mpt_7b_8k", {"model.tokenizer": "EleutherAI/gpt-neox-20b", "lora.targets": ["up_proj", "down_proj"]}),
        (
            "xglm_3B_deepspeed",
            {"train.strategy": "deepspeed", "train.deepspeed": {"stage": 2, "offload": True}, "lora": None}
            | {"data.template": "alpaca", "data.max_length": 512, "train.activation_checkpointing": False},
        ),
    ],
)
def test_a_real_config_keeps_its_values(name, expected):
    assert_has(imported(CONFIGS / f"{name}.json"), expected)


def test_absent_keys_mean_what_they_do_to_transformers_and_peft(config_with):
    from peft import LoraConfig
    from transformers import TrainingArguments as Theirs

    expected = {
        "seed": Theirs.seed,
        "train.epochs": Theirs.num_train_epochs,
        "train.batch_size": Theirs.per_device_train_batch_size * Theirs.gradient_accumulation_steps,
        "train.learning_rate": Theirs.learning_rate,
        "train.schedule": Theirs.lr_scheduler_type,
        "train.warmup_steps": Theirs.warmup_steps,
        "train.betas": [Theirs.adam_beta1, Theirs.adam_beta2],
        "train.clip_norm": Theirs.max_grad_norm,
        "train.precision": "fp32",
        "train.eval_every": 0,
        "checkpoint.every": Theirs.save_steps,
        "log.every": Theirs.logging_steps,
        "lora.rank": LoraConfig.r,
        "lora.alpha": LoraConfig.lora_alpha,
        "lora.targets": ["q_proj", "v_proj"],
    }
    assert_has(imported(config_with(lora={"bias": "none"})), expected)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"max_tokens_count": 512.0}, {"data.max_length": 512}),
        ({"only_target_loss": False}, {"data.loss_on": "all"}),
        ({"trainer": {"max_steps": 7, "num_train_epochs": 2}}, {"train.steps": 7, "train.epochs": None}),
        ({"trainer": {"lr_scheduler_type": "constant", "warmup_steps": 9}}, {"train.warmup_steps": 0}),
        ({"trainer": {"lr_scheduler_type": "cosine_with_restarts"}}, {"train.cycles": 1}),
        ({"trainer": {"eval_strategy": "steps", "logging_steps": 7}}, {"train.eval_every": 7}),
        ({"trainer": {"report_to": "wandb"}}, {"log.to": ["wandb"]}),
        ({"deepspeed": {"zero_optimization": {"stage": 3}}}, {"train.deepspeed": {"stage": 3, "offload": False}}),
        ({"deepspeed": {"zero_optimization": {"stage": 0}}}, {"train.strategy": "auto"}),
    ],
)
def test_a_key_keeps_its_meaning(config_with, keys, expected):
    assert_has(imported(config_with(**keys)), expected)


def test_a_sample_rate_is_a_share_of_both_files(config_with):
    recipe = imported(config_with(sample_rate=0.25))
    assert [recipe[key][0]["sample"] for key in ("data.train", "data.validation")] == [0.25, 0.25]


def test_what_has_no_counterpart_is_named_in_a_comment_and_on_standard_error(config_with, cli):
    config = config_with(
        trainer={"optim": "adafactor", "warmup_ratio": 0.1, "adam_epsilon": 1e-6, "save_strategy": "epoch"},
        lora={"r": 4, "bias": "all"},
        deepspeed={"zero_optimization": {"stage": 2, "overlap_comm": True}},
        use_flash_attention_2=True,
    )
    status, output, error = cli("import", "rulm", config, "--train", "t.jsonl", "--val", "v.jsonl")
    comments = " ".join(re.findall("#.*", output))
    assert status == 0
    for key in ("optim", "warmup_ratio", "adam_epsilon", "save_strategy", "lora.bias", "overlap_comm", "attention_2"):
        assert f"{key}=" in comments
        assert f"{key}=" in error


def test_a_config_that_compiles_gives_a_recipe_that_does(config_with):
    assert imported(config_with(trainer={"torch_compile": True}))["train.compile"] is True


def test_a_null_does_not_become_a_default_in_silence(config_with, capsys):
    assert imported(config_with(trainer={"learning_rate": None}))["train.learning_rate"] == 5e-5
    assert "trainer.learning_rate has no value" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "seq2seq"}, 'line 5: model_type="seq2seq"'),
        ({"templates_path": "absent.json"}, "template file that is absent"),
        ({"load_in_8bit": True}, "nothing would train"),
        ({"load_in_8bit": "false"}, "is not true or false"),
        ({"trainer": {"learning_rate": -1}}, "train.learning_rate is -1"),
        ({"max_tokens_count": None, "mode": "chat"}, "max_tokens_count is missing"),
        ({"trainer": None}, "not a training config"),
    ],
)
def test_a_config_that_cannot_train_is_refused(config_with, keys, message):
    with pytest.raises(glotta.UserError, match=message):
        imported(config_with(**keys))


def test_the_recipe_trains_wherever_it_is_saved(config_with, base_model, tmp_path, monkeypatch):
    config_with(
        model_name="models/tiny",
        templates_path="prompts/saiga.json",
        lora={"r": 2, "target_modules": ["q_proj"]},
        trainer={"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 1},
    )
    for link, target in (
        ("models/tiny", base_model()),
        ("prompts/saiga.json", tiny.REPOSITORY / "recipes" / "ru-saiga-chat.template.json"),
    ):
        (tmp_path / "rulm" / link).parent.mkdir()
        (tmp_path / "rulm" / link).symlink_to(target)
    tiny.write_jsonl(tmp_path / "rulm" / "my: chats.jsonl", tiny.chats(8, longest=3))
    monkeypatch.chdir(tmp_path / "rulm")
    text = glotta.import_rulm("configs/saiga.json", train="my: chats.jsonl", val="my: chats.jsonl")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
    assert glotta.train("recipe.yaml", ["log.to=[]"]).steps == 2


@pytest.mark.parametrize("value", ["no", "1e3", "null", "a #b", "[x]*", "два\nслова", "-", 5e-5, ["*", "010"]])
def test_a_written_value_reads_back_the_same(value):
    text = commented_yaml(["one\ntwo: 2"], [Setting("a.b", value, "why\nnot: 1")])
    assert parse_yaml(text) == yaml.safe_load(text) == {"a": {"b": value}}
