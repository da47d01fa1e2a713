"""The Weights & Biases tracker. Keys come from the environment or an env file, and are never written to the run."""

import netrc
import os
from contextlib import suppress
from pathlib import Path

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.extras import require_extra
from glotta.recipe import Log
from glotta.runs import Identity


def wandb_environment(settings: Log) -> dict[str, str]:
    """The env file's variables that are not set already. Fails if the client would have to ask for a key."""
    require_extra("wandb", "log.to=wandb")
    from dotenv import dotenv_values

    found: dict[str, str] = {}
    if settings.env_file:
        if not Path(settings.env_file).is_file():
            raise UserError(f"log.env_file: {settings.env_file}: no such file.", "Create it, with WANDB_API_KEY=...")
        values = dotenv_values(settings.env_file, encoding="utf-8-sig")
        found = {key: value for key, value in values.items() if key.startswith("WANDB_") and value}
        if others := [key for key in values if not key.startswith("WANDB_")]:
            log.info("%s: only WANDB_* is read, not %s.", settings.env_file, ", ".join(others))
    merged = found | dict(os.environ)
    has_key = "WANDB_API_KEY" in merged or "WANDB_IDENTITY_TOKEN_FILE" in merged or _has_logged_in()
    if not has_key and merged.get("WANDB_MODE") not in ("offline", "dryrun", "disabled"):
        raise UserError(
            "log.to has wandb, and there is no key for it.",
            "Set WANDB_API_KEY in the environment or in log.env_file, or set WANDB_MODE=offline.",
        )
    return {key: value for key, value in found.items() if key not in os.environ}


def _has_logged_in() -> bool:
    with suppress(OSError, netrc.NetrcParseError):
        return any(login == "user" for login, _, _ in netrc.netrc(os.environ.get("NETRC")).hosts.values())
    return False


class WeightsAndBiases:
    def __init__(self, folder: Path, identity: Identity) -> None:
        settings = identity.recipe.log
        self._added = wandb_environment(settings)
        os.environ.update(self._added)
        import wandb

        try:
            self._run = wandb.init(
                project=settings.project or os.environ.get("WANDB_PROJECT") or "glotta",
                name=os.environ.get("WANDB_NAME") or folder.name,
                id=identity.name,  # a resume continues the same page
                resume="allow",
                dir=folder,
                config=identity.recipe.model_dump(mode="json"),
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            self._forget_environment()
            raise UserError(
                f"Weights & Biases: {first_line(error)}", "Check the key, or set WANDB_MODE=offline."
            ) from None
        # Its own counter cannot go back, as a run does when it resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, scalars: dict[str, float]) -> None:
        self._run.log({"step": step, **scalars})

    def close(self) -> None:
        import wandb

        self._run.finish()
        wandb.teardown()  # or the client would keep this run's settings for the next
        self._forget_environment()

    def _forget_environment(self) -> None:
        for key in self._added:
            os.environ.pop(key, None)
