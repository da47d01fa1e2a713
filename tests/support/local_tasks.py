"""lm-eval's own task files, pointed at local data."""

from importlib.util import find_spec
from pathlib import Path

import yaml


def write_task(folder, name, data, *, like=None, **fields):
    """A task over the JSON Lines file `data`. `like` is one of lm-eval's task files, for it to take the rest from."""
    folder.mkdir(parents=True, exist_ok=True)
    task = {
        "task": name,
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "datasets")},
        "test_split": "test",
        "validation_split": None,
    }
    base = {"include": str(Path(find_spec("lm_eval").origin).parent / "tasks" / like)} if like else {}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(base | task | fields))
    return folder


def write_choice_task(folder, name, data):
    metrics = [{"metric": metric, "aggregation": "mean", "higher_is_better": True} for metric in ("acc", "acc_bytes")]
    fields = {"doc_to_text": "{{question}}", "doc_to_choice": "choices", "doc_to_target": "label"}
    return write_task(folder, name, data, output_type="multiple_choice", metric_list=metrics, **fields)


def samples_of(model, folder, name, **options):
    """What lm-eval, on its own, finds of each example."""
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    tasks = TaskManager(include_path=folder, include_defaults=False).load([name])
    wrapped = model if isinstance(model, HFLM) else HFLM(str(model), device="cpu", dtype="float32")
    return sorted(lm_eval.evaluate(wrapped, tasks, **options)["samples"][name], key=lambda each: each["doc_id"])
