"""Every key of a recipe. A value of "auto" is decided when the run starts, and recorded in its folder."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from glotta.recipe.sizes import SIZES

T = TypeVar("T")
Auto = Literal["auto"]


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def is_amount(text: str) -> bool:
    """Whether text that could be a path looks like an amount instead, such as "5%" or "none"."""
    return bool(re.fullmatch(r"auto|none|no|off|-?[0-9]*[.,]?[0-9]+(e-?[0-9]+)? ?%?", text, re.IGNORECASE))


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_boolean)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_a_boolean)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_a_boolean)]
PositiveAmount = Annotated[float, Field(gt=0), BeforeValidator(_not_a_boolean)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_not_a_boolean)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _null_means_default(cls, value: Any) -> Any:
        if value is None:
            raise PydanticUseDefault
        return value

    def _at_most_one_of(self, *keys: str) -> None:
        if len(given := [key for key in keys if getattr(self, key) is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")


class Model(Section):
    base: Name | None = None
    revision: Name | None = None
    architecture: Name | None = None
    size: Literal[tuple(SIZES)] | None = None  # type: ignore[valid-type]
    config: dict[str, Any] | Name | None = None
    init: Literal["default", "zero_outputs"] = "default"
    tokenizer: Name | None = None
    quantize: Literal["nf4", "int8"] | None = None
    freeze: Names = []
    train_only: Literal["new_tokens"] | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    allow_changed_base: bool = False

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        for key in ("architecture", "size", "config"):
            self._at_most_one_of("base", key)
        if not (self.base or self.architecture or isinstance(self.config, str)):
            raise ValueError("it needs base, or architecture for a model from scratch. Add one")
        if self.architecture and not (self.size or self.config):
            raise ValueError(f"architecture needs a shape. Add config, or a size: {', '.join(SIZES)}")
        if self.base and self.init == "zero_outputs":
            raise ValueError("init=zero_outputs is for a model from scratch, and would erase a base. Remove it")
        if self.train_only and not self.base:
            raise ValueError("train_only is for a base that has gained tokens. Remove it")
        if self.train_only and self.freeze:
            raise ValueError("train_only freezes all but the new rows, which leaves freeze no use. Remove one of them")
        return self


class Lora(Section):
    rank: PositiveCount = 16
    alpha: PositiveAmount | Auto = "auto"
    dropout: Fraction = 0.0
    targets: Literal["all-linear"] | Annotated[Names, Field(min_length=1)] = "all-linear"
    modules_to_save: Names = []
    rslora: bool = False


class Source(Section):
    """A file, a folder, a glob or a hub data set. In a recipe, a bare path stands for a source with no other key."""

    path: Name
    name: Name | None = None
    weight: PositiveAmount | None = None
    subset: Name | None = None
    split: Name | None = None
    columns: dict[Name, Name] | None = None
    sample: Annotated[float, Field(gt=0, le=1, strict=True)] | PositiveCount | None = None
    encoding: Name | None = None
    teacher: Name | None = None
    teacher_weight: PositiveAmount | None = None

    @field_validator("encoding")
    @classmethod
    def _is_a_text_codec(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")  # unlike a lookup, this refuses codecs such as base64
        except (LookupError, ValueError):
            raise ValueError(f'"{name}" is not an encoding. Use a name such as cp1251, cp1252 or gb18030') from None
        return name and codecs.lookup(name).name

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _weighs_a_teacher(self) -> Self:
        if self.teacher_weight and not self.teacher:
            raise ValueError("teacher_weight is for a source with a teacher. Add one, or remove it")
        return self

    @property
    def label(self) -> str:
        path = Path(self.path)
        return self.name or (f"{path.parent.name}/{path.name}" if "*" in path.name else path.name)


Sources = Annotated[list[Source], Field(min_length=1), BeforeValidator(_as_list)]


class Preamble(Section):
    """The sentence that opens an Alpaca prompt. A single text serves with and without an input."""

    with_input: Name
    without_input: Name

    @model_validator(mode="before")
    @classmethod
    def _from_one_text(cls, value: Any) -> Any:
        return {"with_input": value, "without_input": value} if isinstance(value, str) else value


class Data(Section):
    train: Sources
    validation: Auto | Count | Fraction | Sources = Field("auto", union_mode="left_to_right")
    max_length: Annotated[Count, Field(ge=4)] | Auto = "auto"
    template: Name | None = None
    system_prompt: Name | None = None
    preamble: Preamble | None = None
    template_args: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], JsonValue] | None = None
    special_tokens: Literal["text", "control"] = "text"
    loss_on: Literal["assistant", "last", "all"] = "assistant"
    on_bad_record: Literal["error", "skip"] = "error"

    @field_validator("validation", mode="wrap")
    @classmethod
    def _unambiguous(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        parsed = validate(value)
        taken_for_a_path = isinstance(value, str) and is_amount(value) and isinstance(parsed, list)
        if taken_for_a_path or (isinstance(value, float) and value == 1):  # one record, or all of them?
            raise ValueError("unclear amount")
        return parsed

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.preamble and self.template != "alpaca":
            raise ValueError("preamble is for template=alpaca. Set that, or use system_prompt")
        self._at_most_one_of("preamble", "system_prompt")
        if len({source.weight is None for source in self.train}) > 1:
            raise ValueError("some sources of train have a weight and some have none. Give each one, or none")
        if isinstance(self.validation, list) and any(source.weight for source in self.validation):
            raise ValueError("a source of validation has no use for a weight. Remove it")
        return self

    @property
    def sources(self) -> list[Source]:
        """Those of training, and then any of validation."""
        return self.train + (self.validation if isinstance(self.validation, list) else [])


class DeepSpeed(Section):
    stage: Annotated[Count, Field(ge=1, le=3)] = 2
    offload: bool = False


class ObjectiveTitles(NamedTuple):
    short: str  # in a report's heading
    long: str  # in a model card


# What `train.objective` accepts. `objectives.register` adds to it.
OBJECTIVE_TITLES = {
    "causal": ObjectiveTitles("causal LM", "next-token prediction"),
    "masked": ObjectiveTitles("masked LM", "masked-token prediction"),
    "dpo": ObjectiveTitles("DPO", "preferences (DPO)"),
}
PREFERENCE_OBJECTIVE = "dpo"  # the one that glotta suggests for pairs


def objective_titles(name: str) -> ObjectiveTitles:
    """An objective's titles. One from outside glotta goes by its name."""
    return OBJECTIVE_TITLES.get(name, ObjectiveTitles(name, name))


class Train(Section):
    objective: Literal["causal", "masked", "dpo"] = "causal"
    epochs: PositiveAmount | None = None
    steps: PositiveCount | None = None
    tokens: PositiveCount | None = None
    batch_size: PositiveCount = 8
    micro_batch_tokens: PositiveCount | Auto = "auto"
    optimizer: Literal["auto", "adamw", "adamw_8bit", "paged_adamw_8bit", "radam", "muon"] = "auto"
    learning_rate: PositiveAmount | Auto = "auto"
    min_learning_rate: Amount = 0.0
    embedding_learning_rate: PositiveAmount | None = None
    new_token_learning_rate: PositiveAmount | None = None
    schedule: Literal["auto", "cosine", "cosine_restarts", "linear", "inverse_sqrt", "wsd", "constant"] = "auto"
    cycles: PositiveCount | None = None
    warmup_steps: Count | Auto = "auto"
    betas: tuple[Fraction, Fraction] | Auto = "auto"
    weight_decay: Amount = 0.0
    clip_norm: Amount = 1.0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"
    strategy: Literal["auto", "ddp", "fsdp", "deepspeed"] = "auto"
    deepspeed: DeepSpeed | None = None
    activation_checkpointing: bool | Auto = "auto"
    compile: bool | Auto = "auto"
    matmul: Literal["auto", "default", "onednn"] = "auto"
    eval_every: Count = 100
    eval_every_epoch: bool = True
    dpo_beta: PositiveAmount | None = None
    mask_rate: Annotated[Fraction, Field(gt=0)] | None = None

    @field_validator("objective", mode="wrap")
    @classmethod
    def _allow_registered(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        is_known = isinstance(value, str) and (value in OBJECTIVE_TITLES or value == info.context)
        return value if is_known else validate(value)

    @field_validator("steps", "tokens", mode="before")
    @classmethod
    def _allow_exponents(cls, value: Any) -> Any:
        """Reads a count such as "2e9", which other YAML parsers hand over as a string."""
        try:
            return float(value) if isinstance(value, str) else value
        except ValueError:
            return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._at_most_one_of(*DURATIONS)
        if self.learning_rate != "auto" and self.min_learning_rate > self.learning_rate:
            raise ValueError("min_learning_rate is above learning_rate. Lower it")
        if self.schedule == "constant" and self.min_learning_rate:
            raise ValueError("a constant schedule has no use for min_learning_rate. Remove one of them")
        if self.cycles and self.schedule not in ("auto", "cosine_restarts"):
            raise ValueError("cycles is for schedule=cosine_restarts. Remove one of them")
        if self.deepspeed and self.strategy not in ("auto", "deepspeed"):
            raise ValueError(f"strategy={self.strategy} has no use for deepspeed. Remove one of them")
        for key, objective in (("mask_rate", "masked"), ("dpo_beta", "dpo")):
            if getattr(self, key) and self.objective != objective:
                raise ValueError(f"{key} is for objective={objective}. Remove it")
        return self

    @property
    def loss_settings(self) -> tuple[object, ...]:
        """Those that decide what the loss measures."""
        return self.objective, self.dpo_beta, self.mask_rate


DURATIONS = ("epochs", "steps", "tokens")


class EvalTask(Section):
    task: Literal["pairs", "choice"]
    data: Source


class Checkpoint(Section):
    every: Count = 100
    every_minutes: Amount = 30
    every_epoch: bool = True
    keep: PositiveCount = 3
    keep_best: bool = False


class Log(Section):
    every: PositiveCount = 10
    to: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(_as_list)] = ["tensorboard"]
    project: Name | None = None
    env_file: Name | None = None


class Recipe(Section):
    output: Name
    seed: Annotated[Count, Field(lt=2**63)] = 42
    model: Model
    lora: Lora | None = None
    data: Data
    train: Train = Train()
    eval: Annotated[list[EvalTask], BeforeValidator(_as_list)] = []
    checkpoint: Checkpoint = Checkpoint()
    log: Log = Log()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.lora and not self.model.base:
            raise ValueError("lora adapts trained weights, and a model from scratch has none. Remove lora")
        if self.model.train_only and self.lora:
            raise ValueError("lora trains the new rows beside its adapter, and model.train_only those alone. Keep one")
        if self.train.new_token_learning_rate and (self.lora or self.model.train_only or not self.model.base):
            raise ValueError(
                "train.new_token_learning_rate is for a base whose other weights train too. Under lora use "
                "embedding_learning_rate, and otherwise learning_rate"
            )
        if self.model.quantize and not self.lora:
            raise ValueError("model.quantize needs lora, since quantized weights cannot train. Add lora")
        if self.train.objective == "dpo" and self.data.loss_on == "all":
            raise ValueError("data.loss_on=all has no meaning for DPO, which compares the last answers. Remove it")
        if self.checkpoint.keep_best and self.data.validation == 0:
            raise ValueError("checkpoint.keep_best needs validation data. Set data.validation")
        if self.train.objective != "causal" and any(source.teacher for source in self.data.sources):
            raise ValueError(f"a teacher is for objective=causal, and not {self.train.objective}. Remove one of them")
        if self.eval and self.train.objective == "masked":
            raise ValueError("eval is for a model that writes text, and objective=masked makes none. Remove it")
        if len({each.data.label for each in self.eval}) < len(self.eval):
            raise ValueError("two files of eval have the same name. Give each data a name of its own")
        if any(each.data.weight or each.data.sample or each.data.teacher for each in self.eval):
            raise ValueError(
                "the data of eval is scored whole, and has no use for weight, sample or teacher. Remove it"
            )
        return self

    @property
    def trains_rows_apart(self) -> bool:
        return bool(self.model.train_only or self.train.new_token_learning_rate)

    @classmethod
    def from_stored(cls, tree: dict[str, Any]) -> "Recipe":
        """The recipe of a stored run, whose objective need not be registered in this process."""
        return cls.model_validate(tree, context=tree["train"]["objective"])

    def flat(self) -> dict[str, Any]:
        """Each value under its dotted key."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        return flat

    def with_values(self, values: dict[str, Any]) -> "Recipe":
        """A copy with these dotted keys replaced. The others stay set or unset."""
        tree = self.model_dump(mode="json", exclude_unset=True)
        for dotted, value in values.items():
            section, _, key = dotted.rpartition(".")
            (tree.setdefault(section, {}) if section else tree)[key] = value
        return Recipe.model_validate(tree, context=self.train.objective)


def decided(value: T | Auto | None) -> T:
    """The value of a key that planning has resolved by now."""
    assert value not in (None, "auto")
    return value
