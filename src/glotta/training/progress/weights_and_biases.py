"""The Weights & Biases tracker. Keys come from the environment or an env file, and are never written to the run."""

import netrc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from glotta.console import say_once
from glotta.errors import UserError, first_line
from glotta.extras import require_extra
from glotta.recipe import Log
from glotta.runs import Identity

_MOST_ENV_CHARACTERS = 1_000_000  # of an env file's values, once each ${NAME} is filled in


@contextmanager
def wandb_session(settings: Log) -> Iterator[Any]:
    """Yield wandb's settings, which it takes from its own files and the environment, with the env file's variables.

    Fails if the client would have to ask for a key.
    """
    require_extra("wandb", "log.to=wandb")
    found = _read_env_file(settings.env_file) if settings.env_file else {}
    added = {key: value for key, value in found.items() if key not in os.environ}
    os.environ.update(added)
    import wandb

    try:
        try:
            resolved = wandb.setup().settings
        except (wandb.Error, ValueError) as error:
            cause = " ".join(line.strip() for line in str(error).splitlines()[:3]).partition(" [type=")[0]
            raise UserError(f"Weights & Biases: {cause}", "Correct that WANDB_* variable or setting.") from None
        has_key = resolved.api_key or resolved.identity_token_file or _has_logged_in()
        if not has_key and resolved.mode not in ("offline", "dryrun", "disabled"):
            raise UserError(
                "log.to has wandb, and there is no key for it.",
                "Set WANDB_API_KEY in the environment or in log.env_file, or run `wandb login` or `wandb offline`.",
            )
        yield resolved
    finally:
        if wandb.run is None:  # or else the caller has a run of its own
            wandb.teardown()  # the client would keep these settings for the next run
        for key in added:
            os.environ.pop(key, None)


def _read_env_file(file: str) -> dict[str, str]:
    """The file's WANDB_* variables. They are filled in here, since each line may double the one before it."""
    from dotenv.main import DotEnv
    from dotenv.variables import parse_variables

    if not Path(file).is_file():
        raise UserError(f"log.env_file: {file}: no such file.", "Create it, with WANDB_API_KEY=...")
    try:
        lines = list(DotEnv(file, encoding="utf-8-sig").parse())
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise UserError(f"log.env_file: {file}: {cause}.", "Give a readable file of UTF-8 text.") from None
    values: dict[str, str] = {}
    known, size = dict(os.environ), 0
    for key, text in lines:
        parts = [part.resolve(known) for part in parse_variables(text or "")]
        if (size := size + sum(map(len, parts))) > _MOST_ENV_CHARACTERS:
            problem = f"log.env_file: {file} expands to more than the limit of {_MOST_ENV_CHARACTERS:,} characters."
            raise UserError(problem, "Give a file with only the WANDB_* variables.")
        values[key] = known[key] = "".join(parts)
    if others := [key for key in values if not key.startswith("WANDB_")]:
        say_once(f"{file}: only WANDB_* is read, not {', '.join(others)}.")
    return {key: value for key, value in values.items() if key.startswith("WANDB_") and value}


def _has_logged_in() -> bool:
    with suppress(OSError, netrc.NetrcParseError):
        return any(login == "user" for login, _, _ in netrc.netrc(os.environ.get("NETRC")).hosts.values())
    return False


class WeightsAndBiases:
    def __init__(self, folder: Path, identity: Identity) -> None:
        settings = identity.recipe.log
        with ExitStack() as session:
            resolved = session.enter_context(wandb_session(settings))
            import wandb

            try:
                self._run = wandb.init(
                    project=settings.project or resolved.project or "glotta",
                    name=resolved.run_name or folder.name,
                    id=identity.name,  # a resume continues the same page
                    resume="allow",
                    dir=folder,
                    config=identity.recipe.model_dump(mode="json"),
                    settings=wandb.Settings(console="off", quiet=True),
                )
            except wandb.Error as error:
                remedy = "Check the key, or run `wandb offline`."
                raise UserError(f"Weights & Biases: {first_line(error)}", remedy) from None
            self._session = session.pop_all()
        # Its own counter cannot go back, as a run does when it resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, scalars: dict[str, float]) -> None:
        self._run.log({"step": step, **scalars})

    def close(self) -> None:
        with self._session:
            self._run.finish()
