"""The model to export, as far as it is known without loading weights."""

from dataclasses import dataclass

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from glotta.errors import UserError
from glotta.model import Task, Trust, load_config, task_of
from glotta.recipe import Recipe
from glotta.runs import ModelFiles, RunFolder
from glotta.tokenizer import NEVER_CHATTED, ChatFormat, Encoder, load_tokenizer


@dataclass(frozen=True)
class Source:
    files: ModelFiles
    config: PreTrainedConfig
    task: Task
    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    chat: ChatFormat | None  # None unless the model has learned a template
    run: RunFolder | None
    trust: Trust

    @classmethod
    def of(cls, files: ModelFiles, trust: Trust) -> "Source":
        config = load_config(files, trust_remote_code=trust.remote_code)
        if (task := task_of(config)) is None:
            raise UserError(f"{files.name}: {config.model_type} is no causal or masked language model.", "Give one.")
        tokenizer = load_tokenizer(files.tokenizer_name, trust_remote_code=trust.remote_code)
        chats = task == "causal" and tokenizer.chat_template and not tokenizer.init_kwargs.get(NEVER_CHATTED)
        chat = ChatFormat(tokenizer, tokenizer.get_chat_template()) if chats else None
        return cls(files, config, task, tokenizer, Encoder(tokenizer), chat, files.run, trust)

    @property
    def recipe(self) -> Recipe | None:
        identity = self.run.identity() if self.run else None
        return identity.recipe if identity else None

    def prompt(self, text: str) -> str:
        """`text` as the model meets it in use."""
        return self.chat.render([{"role": "user", "content": text}], prompt=True) if self.chat else text
