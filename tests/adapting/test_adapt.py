import itertools
import json
import math
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
import trl
import zstandard
from transformers import AutoTokenizer

import glotta
from glotta.adapting import adaptation, chain, plan, replay
from glotta.adapting.measuring import comparing, writing
from glotta.adapting.mixing import mixed
from glotta.api.command.scope import command_scope
from glotta.inference.sampling import Sampling
from glotta.model import StoredModel, Trust
from glotta.training.step import Stepper
from tests.support import tiny
from tests.support.plain import plain_model

STAGES = ["1-rows", "2-pretrain", "3-chat"]


@pytest.fixture(scope="module", autouse=True)
def _short_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "_CONTINUING", Sampling(4, temperature=0.8))
        patch.setattr(writing, "_ANSWERING", Sampling(4))
        patch.setattr(comparing, "Sampling", lambda _: Sampling(6))
        patch.setattr("glotta.training.progress.sample_answers._NEW_TOKENS", 2)
        yield


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "text.txt").write_text(tiny.foreign_text(6000), encoding="utf-8")
    return {
        "model": tiny.save_model(folder / "base", tokens=tiny.tokenizer(None, specials=())),
        "text": folder / "text.txt",
        "replay": tiny.write_jsonl(folder / "replay.jsonl", tiny.documents(40)),
        "chat": tiny.write_jsonl(folder / "chats.jsonl", tiny.chats(40, longest=8)),
        "tokens": 8000,
        "new_tokens": 50,
    }


@pytest.fixture(scope="module")
def finished(inputs, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTTA_CACHE", str(tmp_path_factory.mktemp("cache")))
        return glotta.adapt(**inputs, output=tmp_path_factory.mktemp("finished") / "out")


def command(inputs, output, **changes):
    options = {key: value for key, value in (inputs | changes).items() if value is not None}
    flags = [part for key, value in options.items() if key != "model" for part in (f"--{key.replace('_', '-')}", value)]
    return ["adapt", options["model"], *flags, "--output", output]


def texts_in(path):
    with (zstandard.open if path.suffix == ".zst" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def test_the_summary_has_the_figures_of_the_plain_models(inputs, finished):
    summary = json.loads((finished.folder / "summary.json").read_text())
    for side, folder in (("before", inputs["model"]), ("after", finished.model)):
        tokenizer, model = AutoTokenizer.from_pretrained(folder), plain_model(folder)
        for name, key in (("replay", "replay_bits_per_byte"), ("text", "bits_per_byte")):
            texts = texts_in(finished.folder / "data" / f"{name}-held-out.jsonl")
            rows = [
                torch.tensor([[tokenizer.convert_tokens_to_ids("<|endoftext|>"), *tokenizer(text).input_ids]])
                for text in texts
            ]
            nats = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
            assert summary[side][key] == pytest.approx(nats / math.log(2) / len("".join(texts).encode()), rel=1e-4)
        words = sum(len(text.split()) for text in texts)
        assert summary[side]["tokens_per_word"] == pytest.approx(sum(row.numel() - 1 for row in rows) / words)
    assert summary["after"]["bits_per_byte"] < summary["before"]["bits_per_byte"]
    assert [sample["is_question"] for sample in summary["after"]["samples"]] == [False] * 2 + [True] * 7


def test_the_stages_share_the_budget_and_the_result_is_a_chat_model(finished):
    assert finished.summary.stages == STAGES
    assert sum(tiny.metrics(finished.folder / stage)[-1]["tokens"] for stage in STAGES) == pytest.approx(8000, rel=0.1)
    tokenizer = AutoTokenizer.from_pretrained(finished.model)
    assert tokenizer.apply_chat_template(tiny.chat("a", "b")["messages"], tokenize=False).endswith("b<|im_end|>\n")
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in plain_model(finished.model).generation_config.eos_token_id
    assert isinstance(glotta.generate(finished, "the dog", max_new_tokens=2), str)
    assert "50 new tokens" in (finished.model / "README.md").read_text()


def test_the_report_says_first_what_got_worse(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "moved")
    summary = json.loads((folder / "summary.json").read_text())
    summary["after"] = summary["before"] | {"english_bits_per_byte": summary["before"]["english_bits_per_byte"] * 1.06}
    summary["differences"] = {}
    summary["after"]["samples"][0]["text"] = "<script>alert(1)</script>"
    (folder / "summary.json").write_text(json.dumps(summary))
    page = glotta.report(folder).read_text()
    assert page.index("on other English: 6.0% worse") < page.index("in the new language")
    assert "<script>alert" not in page


def test_cut_off_in_every_stage_it_ends_with_the_same_weights(inputs, finished, tmp_path, monkeypatch, capsys):
    def stop_once(owner, name, when=lambda *_: True):
        original = getattr(owner, name)

        def stopping(*arguments, **options):
            if when(*arguments):
                raise KeyboardInterrupt
            return original(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, stopping)
            with pytest.raises(KeyboardInterrupt):
                glotta.adapt(**inputs, output=tmp_path / "out")

    def has_checkpoint(stage):
        return lambda *_: any((tmp_path / "out" / stage).glob("checkpoints/step-*"))

    stop_once(adaptation, "plan_adaptation")
    stop_once(adaptation, "write_extended")
    stop_once(Stepper, "update")
    stop_once(Stepper, "update", has_checkpoint("2-pretrain"))
    stop_once(Stepper, "update", has_checkpoint("3-chat"))
    stop_once(chain, "export_hf")
    assert glotta.generate(tmp_path / "out", "a", max_new_tokens=9) == glotta.generate(finished, "a", max_new_tokens=9)
    tiny.assert_same_weights(glotta.adapt(**inputs, output=tmp_path / "out"), finished)
    said = capsys.readouterr().err
    assert (said.count("The teacher"), said.count("Calibrating"), said.count("Continuing from")) == (1, 1, 2)


def test_a_stage_edited_and_run_alone_carries_through_to_the_result(inputs, finished, tmp_path, cli):
    folder = shutil.copytree(finished, tmp_path / "out")
    recipe = folder / "2-pretrain.yaml"
    recipe.write_text(recipe.read_text() + "seed: 7\n")
    status, _, said = cli(*command(inputs, folder))
    assert status == 2
    assert "seed: was 42, now 7" in said
    assert f"`glotta train {recipe} --restart`" in said

    glotta.train(recipe, restart=True)
    status, table, said = cli(*command(inputs, folder))
    assert status == 0
    assert said.count("so it begins again") == 1
    after = json.loads((folder / "summary.json").read_text())["after"]["bits_per_byte"]
    assert after != finished.summary.after.bits_per_byte
    assert f"{after:.3f}" in table


def test_another_request_is_refused_by_name(inputs, finished, cli):
    status, _, said = cli(*command(inputs, finished.folder, tokens=9000, text=inputs["replay"], chat=None))
    assert status == 2
    for line in ("--tokens: was 8,000, now 9,000", "--text: the contents differ", "--chat: was given, now absent"):
        assert line in said


def test_a_model_too_large_to_train_whole_gets_an_adapter(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_MEMORY_FOR_WEIGHTS", 0)
    result = glotta.adapt(**inputs | {"tokens": 2000, "quantize": "none"}, output=tmp_path / "out")
    assert glotta.load_recipe(result.folder / "2-pretrain.yaml").lora
    old, new = (plain_model(folder).model.embed_tokens.weight for folder in (inputs["model"], result.model))
    assert torch.equal(new[: len(old)], old)
    assert len(new) == len(old) + 50 + 2
    pretrained = plain_model(result.folder / "3-chat-base").model.embed_tokens.weight
    assert torch.equal(new[:-2], pretrained), "the chat stage's high rate is for the template's tokens alone"


def test_relative_paths_work_and_the_folder_can_move(inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    request = inputs | {
        "chat": shutil.copy(inputs["chat"], "chats.jsonl"),
        "tokens": None,
        "replay": None,
        "no_replay": True,
    }
    request["text"] = tiny.write_jsonl(tmp_path / "text.jsonl", [{"text": tiny.foreign_text(500)}]).name
    tiny.write_jsonl(
        tmp_path / "chats.jsonl", [tiny.chat(*(tiny.foreign_text(9, n + m) for m in (0, 9))) for n in range(6)]
    )
    weights = {name: tensor.clone() for name, tensor in tiny.saved_weights(glotta.adapt(**request, output="a")).items()}
    assert "With --no-replay" in capsys.readouterr().err
    chat_tokens = glotta.check("a/3-chat.yaml").to_json()["tokens"]
    assert tiny.metrics("a/3-chat")[-1]["tokens"] == pytest.approx(2 * chat_tokens, rel=0.25)

    shutil.rmtree((tmp_path / "a").rename("b") / "model")
    torch.testing.assert_close(tiny.saved_weights(glotta.adapt(**request, output="b")), weights, rtol=0, atol=0)


def test_the_tokens_of_an_extended_base_get_their_stage(inputs, finished, tmp_path):
    base = finished.folder / "extended"
    summary = glotta.adapt(base, text=inputs["text"], tokens=1000, output=tmp_path / "out").summary
    assert summary.stages == STAGES[:2]
    assert "has 50 new tokens to learn already" in summary.choice


def test_restart_moves_the_old_one_aside_only_for_good_input(inputs, finished, tmp_path, cli):
    folder, short = shutil.copytree(finished, tmp_path / "out"), {"tokens": 1000, "new_tokens": 0, "chat": None}
    assert cli(*command(inputs, folder, text=inputs["chat"]), "--restart")[0] == 2
    tiny.assert_same_weights(folder, finished)
    assert cli(*command(inputs, folder, **short), "--restart")[0] == 0
    tiny.assert_same_weights(tmp_path / "out.old-1", finished)
    assert [path.name for path in folder.glob("?-*.yaml")] == ["1-pretrain.yaml"]


def test_text_without_spaces_is_judged_by_bytes_per_token(finished):
    before = finished.summary.before.model_copy(update={"spaces_separate_words": False})
    titles = [change.title for change in finished.summary.model_copy(update={"before": before}).changes()]
    assert "Bytes per token" in titles
    assert "Tokens per word" not in titles


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda inputs: {"text": inputs["chat"]}, "--text holds conversations"),
        (lambda inputs: {"replay": inputs["chat"]}, "does not chat"),
        (lambda inputs: {"chat": inputs["replay"]}, "--chat holds plain text, and no conversation"),
        (lambda inputs: {"minutes": 3}, "exclude each other"),
        (lambda inputs: {"tokens": 0}, "--tokens is 0"),
        (lambda inputs: {"tokens": 2.5}, "whole number"),
        (lambda inputs: {"new_tokens": -1}, "--new-tokens is -1"),
        (lambda inputs: {"text": "absent.txt"}, "no such file"),
        (lambda inputs: {"tokens": 10}, "at least 1,000"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(inputs, tmp_path, cli, changes, message):
    status, _, said = cli(*command(inputs, tmp_path / "out", **changes(inputs)))
    assert status == 2
    assert message in said
    assert not (tmp_path / "out").exists()


def test_an_output_inside_the_data_is_refused(inputs, tmp_path, cli):
    shutil.copy(inputs["text"], tmp_path)
    assert "is read as data" in cli(*command(inputs, tmp_path / "out", text=tmp_path))[2]


def test_several_files_may_follow_one_flag_and_too_little_text_is_refused(inputs, tmp_path, cli):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text("каро " * 20, encoding="utf-8")
    status, _, said = cli("adapt", inputs["model"], "--text", *tmp_path.glob("*.txt"), "--output", tmp_path / "out")
    assert status == 2
    assert "--text holds 300 characters" in said


def test_eval_adds_tasks_to_the_before_and_after_of_a_finished_adaptation(inputs, finished, tmp_path, cli):
    folder = shutil.copytree(finished.folder, tmp_path / "out")
    data = tiny.write_jsonl(tmp_path / "quiz.jsonl", tiny.questions(30))
    status, table, said = cli(*command(inputs, folder), "--eval", f"choice={data}", f"loss={inputs['replay']}")
    before, after = glotta.evaluate([inputs["model"], folder], data, task="choice")
    (row,) = (line for line in table.splitlines() if line.startswith("Accuracy on quiz.jsonl"))
    assert (status, row.split()[3:5]) == (0, [f"{before.accuracy:.1%}", f"{after.accuracy:.1%}"])
    assert after.differences["accuracy"]["verdict"] in row
    assert ("Bits per byte on replay.jsonl" in table, "Training  step" in said) == (True, False)
    assert all(
        "Accuracy on quiz.jsonl" in (folder / file).read_text("utf-8") for file in ("report.html", "model/README.md")
    )

    status, _, said = cli(*command(inputs, tmp_path / "new"), "--eval", f"pairs={data}")
    assert (status, 'lacks "good"' in said, (tmp_path / "new").exists()) == (2, True, False)


def test_a_finished_adaptation_keeps_no_checkpoints_and_says_how_far_its_gain_is_known(finished):
    assert list(finished.folder.glob("*/checkpoints")) == []
    assert "known only for text like yours" in finished.summary.caveats[0]
    change = next(each for each in finished.summary.changes() if each.title == "Bits per byte in the new language")
    assert re.fullmatch(r"better, -[\d.]+% \(-[\d.]+ to -[\d.]+\)", change.verdict)


@pytest.fixture(scope="module")
def chatting(inputs, tmp_path_factory):
    """The options of a chat model and raw text, and no more."""
    base = tiny.save_model(tmp_path_factory.mktemp("chatting"), initializer_range=0.1)
    return {"model": base, "text": inputs["text"], "tokens": 12_000, "new_tokens": 20}


@pytest.fixture(scope="module")
def held(chatting, tmp_path_factory):
    return glotta.adapt(**chatting, output=tmp_path_factory.mktemp("held") / "out")


def test_its_own_chats_hold_a_chat_model_near_the_original(chatting, held, tmp_path, monkeypatch):
    text, own, _ = glotta.load_recipe(held.folder / "2-pretrain.yaml").data.train
    shares = tiny.metrics(held.folder / "2-pretrain")[-1]["source_tokens"]
    assert (own.teacher, text.teacher) == (str(chatting["model"]), None)
    assert shares["own-replay"] / sum(shares.values()) == pytest.approx(0.15, abs=0.03)
    assert glotta.check(held.folder / "2-pretrain.yaml").dropped == 0
    free = glotta.adapt(**chatting, no_replay=True, output=tmp_path / "free").summary
    assert held.summary.chat_divergence[0] < free.chat_divergence[0]
    monkeypatch.setattr("glotta.adapting.stages._FULL_RATE_WITH_NEW_TOKENS", 1.5e-3)  # so tiny a model drifts slowly
    drifted = glotta.adapt(**chatting, no_replay=True, output=tmp_path / "drifted").summary
    kept = glotta.adapt(**chatting, output=tmp_path / "kept").summary
    monkeypatch.setattr(plan, "_MIXED_SHARE", 0)  # so that the teacher is measured apart from the mixing
    unmixed = glotta.adapt(**chatting, output=tmp_path / "unmixed").summary
    assert unmixed.chat_divergence[0] < 0.7 * drifted.chat_divergence[0]
    assert kept.chat_divergence[2] < drifted.chat_divergence[1], "the intervals are apart"
    assert {"English answers that stop", "Answers in the new language"} <= {each.title for each in free.changes()}


def test_the_result_is_mixed_back_toward_the_weights_before_the_last_stage(held):
    before, trained, result = (
        plain_model(folder / "model").state_dict()
        for folder in (held.folder / "1-rows", held.folder / "2-pretrain", held.folder)
    )
    assert not torch.equal(before["lm_head.weight"], trained["lm_head.weight"])
    torch.testing.assert_close(result, {name: 0.15 * before[name] + 0.85 * trained[name] for name in before})
    assert not [path for path in held.model.iterdir() if path.is_dir()]


def test_a_head_that_the_stage_has_untied_is_mixed_with_the_tied_one(tmp_path):
    tied, untied = (tiny.save_model(tmp_path / str(tie), tie_word_embeddings=tie) for tie in (True, False))
    with command_scope():
        mixed(StoredModel(untied, Trust()), StoredModel(tied, Trust()), 0.25, tmp_path / "mixed")
    before, trained, result = (plain_model(each).lm_head.weight for each in (tied, untied, tmp_path / "mixed"))
    torch.testing.assert_close(result, 0.25 * before + 0.75 * trained)


def test_weights_for_other_tokens_are_not_mixed(chatting, held, tmp_path, capsys):
    trained, start = (StoredModel(each, Trust()) for each in (held.model, chatting["model"]))
    with command_scope():
        assert mixed(trained, start, 0.5, tmp_path) is trained
    assert "has changed the vocabulary" in capsys.readouterr().err


def test_the_text_is_also_learned_as_answers_that_end(held):
    """Each is the training text's own next sentences, so nothing held out comes in this way."""
    text = " ".join(texts_in(held.folder / "data" / "text.jsonl.zst"))
    lines = (held.folder / "data" / "continuations.jsonl").read_text("utf-8").splitlines()
    for question, answer in (json.loads(line)["messages"] for line in lines):
        sentence = re.search(r"[а-я][а-я ]*\.", question["content"])[0]
        assert (f"{sentence} {answer['content']}" in text, answer["content"][-1]) == (True, ".")
    shares = tiny.metrics(held.folder / "2-pretrain")[-1]["source_tokens"]
    assert shares["continuations.jsonl"] / sum(shares.values()) == pytest.approx(0.05, abs=0.02)


def planned(model, text, folder, monkeypatch, **options):
    """The pretraining stage's recipe, and the weight of each of its sources by name."""
    monkeypatch.setattr(adaptation, "warn_if_known", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        glotta.adapt(model, text=text, new_tokens=0, output=folder, **options)
    recipe = glotta.load_recipe(folder / "1-pretrain.yaml")
    return recipe, {source.label: source.weight for source in recipe.data.train}


@pytest.mark.parametrize("sentences", [0, 4])
def test_few_sentences_in_a_row_are_not_repeated_to_fill_their_share(
    chatting, tmp_path, monkeypatch, capsys, sentences
):
    texts = [tiny.foreign_text(18, seed).replace(".", "", seed >= sentences) for seed in range(300)]
    text = tiny.write_jsonl(tmp_path / "text.jsonl", [{"text": each} for each in texts])
    _, weights = planned(chatting["model"], text, tmp_path / "out", monkeypatch, tokens=100_000)
    assert "seldom has two sentences in a row" in capsys.readouterr().err
    assert bool(share := weights.get("continuations.jsonl", 0)) == bool(sentences)
    assert (share * 100_000 <= sentences * 256, sum(weights.values())) == (True, pytest.approx(1))


def test_a_model_that_reasons_is_not_taught_answers_without_reasoning(inputs, tmp_path, monkeypatch, capsys):
    template = (Path(trl.__file__).parent / "chat_templates" / "qwen3.jinja").read_text("utf-8")
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(template))
    _, weights = planned(base, inputs["text"], tmp_path / "out", monkeypatch)
    assert weights == {"text.jsonl.zst": 0.85, "own-replay": 0.15}
    assert "to answer without its reasoning" in capsys.readouterr().err


def test_without_a_budget_the_text_gets_one_whole_pass(chatting, tmp_path, monkeypatch):
    recipe, weights = planned(chatting["model"], chatting["text"], tmp_path / "out", monkeypatch)
    tokenizer = AutoTokenizer.from_pretrained(chatting["model"])
    size = sum(len(tokenizer.encode(text)) for text in texts_in(tmp_path / "out" / "data" / "text.jsonl.zst"))
    assert weights["continuations.jsonl"] > 0.02
    assert recipe.train.tokens * weights["text.jsonl.zst"] == pytest.approx(size, rel=0.01)


def test_stopped_while_it_writes_its_replay_it_goes_on_there(chatting, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_LARGEST_ROUND", 3)
    monkeypatch.setattr(adaptation, "write_extended", mock.Mock(side_effect=KeyboardInterrupt))
    write, rounds = replay._Writer.round, []

    def stopping(*arguments, **options):
        rounds.append(options["seed"])
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return write(*arguments, **options)

    monkeypatch.setattr(replay._Writer, "round", stopping)
    for name in ("stopped", "stopped", "whole"):
        with pytest.raises(KeyboardInterrupt):
            glotta.adapt(**chatting, output=tmp_path / name)
    stopped, whole = (
        [file.read_bytes() for file in sorted(tmp_path.glob(f"{name}/data/own-replay/*"))]
        for name in ("stopped", "whole")
    )
    assert (stopped, rounds[:4]) == (whole, [0, 2, 2, 4])


def test_going_on_keeps_the_held_out_text_unseen_and_measures_against_the_first_model(inputs, held, tmp_path):
    (more := tmp_path / "more.txt").write_text(tiny.foreign_text(3000, seed=5) + inputs["text"].read_text(), "utf-8")
    second = glotta.adapt(held, text=more, replay=inputs["chat"], tokens=2000, output=tmp_path / "out")
    trained = " ".join(texts_in(second.folder / "data" / "text.jsonl.zst"))
    assert not any(text[20:120] in trained for text in texts_in(held.folder / "data" / "text-held-out.jsonl"))
    assert second.summary.before.english_bits_per_byte == held.summary.before.english_bits_per_byte
    assert second.summary.original == held.summary.base
    assert glotta.load_recipe(second.folder / "1-pretrain.yaml").data.train[1].path == str(inputs["chat"])


def test_a_model_that_fits_no_other_way_is_quantized_and_still_learns_its_new_tokens(
    inputs, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(plan, "_MEMORY_FOR_WEIGHTS", 1e-9)
    result = glotta.adapt(**inputs | {"tokens": 3000, "chat": None, "replay": None}, output=tmp_path / "out")
    assert (result.summary.stages, "quantized to nf4" in capsys.readouterr().err) == (["1-pretrain"], True)
    assert glotta.load_recipe(result.folder / "1-pretrain.yaml").model.quantize == "nf4"
    started, ended = (
        plain_model(folder).model.embed_tokens.weight for folder in (result.folder / "extended", result.model)
    )
    assert not torch.equal(started[-50:], ended[-50:])


def test_minutes_become_the_tokens_that_the_timed_steps_allow(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("glotta.training.timing._SECONDS", 0)
    monkeypatch.setattr("glotta.training.timing.time", mock.Mock(perf_counter=itertools.count(step=3).__next__))
    monkeypatch.setattr(plan, "_tokens_in", lambda *_: 2000)
    result = glotta.adapt(
        inputs["model"], text=inputs["text"], minutes=1, new_tokens=0, no_replay=True, output=tmp_path / "out"
    )
    assert tiny.metrics(result.folder / "1-pretrain")[-1]["step"] in (10, 11)  # of 6 seconds each
