"""Uploads a finished export to the Hugging Face hub."""

import shlex
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from glotta.console import listed, log
from glotta.errors import GlottaError, UserError, first_line
from glotta.runs import hub

# transformers would read such a file of an earlier upload along with the new ones, or in their place.
_OF_A_MODEL = (
    *("*.safetensors", "pytorch_model*.bin", "*.index.json", "*config.json", "*chat_template*", "tokenizer.*"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt"),
)


@dataclass(frozen=True)
class Destination:
    """A model repository, which need not exist yet."""

    repository: str
    is_public: bool

    def require_open(self) -> None:
        """Refuses now what would stop the upload once the export is done."""
        from huggingface_hub import HfApi, get_token
        from huggingface_hub.errors import HfHubHTTPError, HFValidationError
        from huggingface_hub.utils import validate_repo_id

        try:
            validate_repo_id(self.repository if "/" in self.repository else "")
        except HFValidationError:
            problem = f'--push "{self.repository}" is not a repository\'s name.'
            raise UserError(problem, "Give OWNER/NAME, in letters, digits and the marks - _ and .") from None
        if not get_token():
            raise UserError(
                "--push needs a Hugging Face token that may write.", "Run `hf auth login`, or set HF_TOKEN."
            )
        try:
            account = hub.ask(HfApi().whoami, has_copy=False)
            is_private = hub.ask(self._is_private, has_copy=False)
        except hub.NoAnswer as reason:
            remedy = "Export without it, and upload the folder later with `hf upload`."
            raise UserError(f"--push cannot reach the Hugging Face hub: {reason}.", remedy) from None
        except HfHubHTTPError as error:
            problem = f"The Hugging Face hub refuses your token: HTTP {error.response.status_code}."
            raise UserError(problem, "Run `hf auth login` with one that may write, or set HF_TOKEN.") from None
        self._require_writable(account)
        self._require_visibility(is_private)

    def upload(self, folder: Path) -> str:
        """Uploads `folder` over any earlier model there, and returns the repository's address."""
        from huggingface_hub import HfApi

        api, flags = HfApi(), [] if self.is_public else ["--private"]
        log.info("Uploading to %s, which is %s.", self.repository, "public" if self.is_public else "private")
        try:
            address = api.create_repo(self.repository, private=not self.is_public, exist_ok=True)
            self._require_visibility(self._is_private())  # an export can take hours
            outdated = _report_earlier(api.list_repo_files(self.repository), folder)
            flags += [part for name in outdated for part in ("--delete", name)]
            api.upload_folder(
                repo_id=self.repository, folder_path=folder, delete_patterns=outdated, commit_message="Export by glotta"
            )
        except UserError as error:
            raise UserError(error.problem, f"Nothing was uploaded. The export is whole in {folder}.") from None
        except Exception as error:  # the hub's, the network's and the proxy's errors share no base class
            command = shlex.join(["hf", "upload", self.repository, str(folder), *flags])
            raise GlottaError(
                f"The upload to {self.repository} failed: {first_line(error)}",
                f"The export is whole in {folder}. To try again: {command}",
            ) from None
        return str(address)

    def _require_writable(self, account: dict[str, Any]) -> None:
        if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise UserError("Your Hugging Face token may only read.", "Run `hf auth login` with one that may write.")
        owner, own = self.repository.partition("/")[0], [each["name"] for each in (account, *account.get("orgs", ()))]
        if owner.lower() not in map(str.lower, own):  # a token may be limited to some of its owner's organizations
            log.warning("The upload may be refused: %s is not among this token's accounts, %s.", owner, listed(own))

    def _is_private(self) -> bool | None:
        """None if there is no such repository."""
        from huggingface_hub import HfApi
        from huggingface_hub.errors import RepositoryNotFoundError

        try:
            return bool(HfApi().model_info(self.repository).private)
        except RepositoryNotFoundError:
            return None

    def _require_visibility(self, is_private: bool | None) -> None:
        if is_private and self.is_public:
            problem = f"{self.repository} is private, and --public would publish its history too."
            raise UserError(problem, "Make it public in its settings first, or leave out --public.")
        if is_private is False and not self.is_public:
            raise UserError(f"{self.repository} is public.", "Add --public, or push to another name.")


def _report_earlier(uploaded: list[str], folder: Path) -> list[str]:
    """Says what becomes of the files that the repository has, and returns those to remove."""
    replaced = [name for name in uploaded if (folder / name).exists()]
    others = [name for name in uploaded if name not in replaced and not name.startswith(".")]
    patterns = _OF_A_MODEL if (folder / "config.json").exists() else ()
    outdated = [name for name in others if "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)]
    kept = [name for name in others if name not in outdated]
    for fate, names in {"Replacing": replaced, "Removing": outdated, "Keeping": kept}.items():
        if names:
            log.info("%s these files there: %s.", fate, listed(names, 8))
    return outdated
