import json
import subprocess
import sys

import numpy as np
import pytest
from sacrebleu.tokenizers import tokenizer_ja_mecab, tokenizer_ko_mecab
from tokenizers import Tokenizer, models
from transformers import EvalPrediction, PreTrainedTokenizerFast

from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.evaluation import evaluate_files
from vanilla_transformer.inference.metrics import (
    TranslationMetric,
    bleu_metrics,
    check_language,
    score,
)

REFERENCES = ["Der Adler (鹰) sagt „ja“ 🙂 zu uns. ", "Ein\u2028Hund läuft\rüber die Straße.", "Gut so.", ""]
HYPOTHESES = ["Der Adler (鹰) sagt „nein“ zu uns.", "Ein Hund läuft über die  Straße.", "", "Nichts"]


@pytest.mark.parametrize("language", ["de", "zh"])
def test_scores_equal_the_sacrebleu_command_on_the_raw_files(tmp_path, language):
    hypotheses, references = tmp_path / "hypotheses", tmp_path / "references"
    hypotheses.write_bytes("".join(line + "\n" for line in HYPOTHESES).encode())
    references.write_bytes("".join(line + "\r\n" for line in REFERENCES).encode())
    options = ["-i", hypotheses, "-l", f"en-{language}", "-m", "bleu", "chrf", "-w", "8"]
    bleu, chrf = json.loads(
        subprocess.check_output([sys.executable, "-m", "sacrebleu", references, *options])
    )
    expected = {
        "bleu": pytest.approx(bleu["score"]),
        "chrf": pytest.approx(chrf["score"]),
        "signature": bleu["signature"],
        "chrf_signature": chrf["signature"],
    }
    assert evaluate_files([hypotheses], [references], target=language).items() >= expected.items()
    assert score(HYPOTHESES, REFERENCES, language) == expected


def test_one_right_hypothesis_of_three_is_far_from_a_perfect_score():
    references = ["the cat sat on the mat", "a dog ran down the road", "we all went home at last"]
    assert score(references, references)["bleu"] == pytest.approx(100)
    assert score([references[0], "x x x x x x", "y y y y y y"], references)["bleu"] == pytest.approx(100 / 3)


@pytest.mark.parametrize("language", ["zh", "cmn", "zho", "ZH-cn", "zh_Hant", "yue"])
def test_chinese_is_scored_by_character_under_any_of_its_codes(language):
    scores = score(["我们今天去学校。"], ["我们明天去学校。"], language)
    assert "tok:zh" in scores["signature"]
    assert scores["bleu"] > 40


@pytest.mark.parametrize(
    "language, module, extra", [("jpn", tokenizer_ja_mecab, "ja"), ("ko-KR", tokenizer_ko_mecab, "ko")]
)
def test_a_missing_word_splitter_is_named_with_its_install_command(monkeypatch, language, module, extra):
    monkeypatch.setattr(module, "MeCab", None)
    with pytest.raises(UserError, match=rf"pip install 'sacrebleu\[{extra}\]'"):
        check_language(language)


def test_unequal_or_empty_inputs_are_refused():
    with pytest.raises(UserError, match="1 translations but 2 references"):
        score(["a"], ["a", "b"])
    with pytest.raises(UserError, match="no sentences"):
        score([], [])


def test_metrics_in_use_at_once_keep_their_batches_apart_and_write_no_file(tmp_path):
    right, wrong = TranslationMetric(cache_dir=tmp_path), TranslationMetric(cache_dir=tmp_path)
    for _ in range(2):
        right.add_batch(predictions=["a b c d"], references=["a b c d"])
        wrong.add_batch(predictions=["w x y z"], references=["a b c d"])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert (right.compute()["chrf"], wrong.compute()["chrf"]) == (100, 0)


def test_the_trainers_padded_predictions_are_decoded_and_scored():
    words = models.WordLevel({"</s>": 0, "a": 1, "b": 2, "c": 3, "d": 4})
    compute = bleu_metrics(PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="</s>"))
    predictions, labels = np.array([[0, 1, 2, 3, 4, 0, -100]]), np.array([[1, 2, 3, 4, 0, -100]])
    assert compute(EvalPrediction(predictions, labels)) == pytest.approx({"bleu": 100, "chrf": 100})
    with pytest.raises(UserError, match="predict_with_generate"):
        compute(EvalPrediction((np.zeros((1, 6, 5)),), labels))
