import pytest

from glotta.language import sentences_of


@pytest.mark.parametrize(
    ("sentences", "rest"),
    [
        (["Он ушёл.", "\n«Куда?!»", " Никто не знал…"], " А потом"),
        (["Custa 3.50 reais,\nou mais.", ' "Sim."'], ""),
        (["他说：“好。”", "真的？！"], "还有"),
        (["यह घर है।", " वह बड़ा था।"], "\n"),
        (["هل أنت بخير؟", " نعم."], " و"),
        (["วันนี้อากาศดี", " ฉันไปตลาด"], ""),
        (["Л. Н. Толстой жил с 1828 г. в усадьбе, т. е. дома.", " Dr. Lima saiu."], ""),
        (["„Geh.“", " »Nein.«", " Elle dit : « Va ! »", " Puis rien."], ""),
        (["ሰላም ነው።", "እንዴት ነህ።"], ""),
        (["เด็ก ๆ ไปโรงเรียน", " ครูสอน"], ""),
        (["བཀྲ་ཤིས། །", " བདེ་ལེགས།"], ""),
        (["မိုးရွာတယ်၊ အိမ်မှာနေတယ်။"], " "),
        ([], "no end"),
    ],
)
def test_sentences_end_as_their_script_has_it(sentences, rest):
    assert sentences_of("".join(sentences) + rest) == sentences
