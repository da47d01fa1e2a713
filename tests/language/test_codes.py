import pytest

from glotta import UserError
from glotta.language import Language


@pytest.mark.parametrize("code", ["ru", "RU", "rus", " Rus ", "rus_Cyrl"])
def test_a_code_has_two_letters_or_three_in_any_case(code):
    assert Language.of(code) == Language("ru", "rus", "Russian")


@pytest.mark.parametrize(
    ("text", "meant"),
    [("pt-BR", "pt (Portuguese)"), ("Tatar", "tt"), ("vietnamse", "vi"), ("cn", "")],
)
def test_anything_else_gets_the_nearest_codes(text, meant):
    with pytest.raises(UserError, match="is not a language code") as refusal:
        Language.of(text)
    assert f"Did you mean {meant}" in str(refusal.value)
