"""A language's tasks, among the names in lm-eval's own task files."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from glotta import UserError
from glotta.evaluation.suites import for_language
from glotta.language import Language

pytest.importorskip("lm_eval")


@pytest.fixture(scope="module")
def known():
    folder = Path(find_spec("lm_eval").origin).parent / "tasks"
    suites = ("multiblimp", "belebele", "global_piqa", "xcopa", "include/default", "global_mmlu")
    texts = (file.read_text("utf-8") for suite in suites for file in (folder / suite).rglob("*.yaml"))
    return {name for text in texts for name in re.findall(r'(?m)^"?(?:task|group)"?: "?(\w+)', text)}


def test_russian_is_in_every_suite_but_xcopa_which_is_said(known, capsys):
    assert for_language(["all"], Language.of("RU"), known) == [
        *("multiblimp_rus", "belebele_rus_Cyrl", "global_piqa_nonparallel_cloze_rus_cyrl"),
        *("include_base_44_russian", "global_mmlu_full_ru"),
    ]
    assert "It is not in xcopa." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "names", "tasks"),
    [
        ("vie", "xcopa,lambada_openai", "xcopa_vi lambada_openai"),
        ("pt", "Global-MMLU", "global_mmlu_pt"),
        ("zho_Hans", "belebele,global_piqa", "belebele_zho_Hans global_piqa_nonparallel_cloze_cmn_hans"),
        ("cmn", "xcopa,include", "xcopa_zh include_base_44_chinese"),
        ("el", "include", "include_base_44_greek"),
        ("mk", "include", "include_base_44_north_macedonian"),
    ],
)
def test_a_suite_is_found_by_code_script_name_or_macrolanguage(known, code, names, tasks):
    assert for_language(names.split(","), Language.of(code), known) == tasks.split()


def test_a_language_that_no_suite_has_is_refused(known):
    with pytest.raises(UserError, match=r"no task for udm .* in belebele, xcopa"):
        for_language(["belebele", "xcopa"], Language.of("udm"), known)
