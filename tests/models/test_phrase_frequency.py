import pytest

from cntrl.models.phrase_frequency import PhraseFrequencyModel, save_stock_phrases


def test_score_follows_a_trigram_model_and_includes_the_initial_counts(tmp_path):
    save_stock_phrases(tmp_path, [["We ate the cake."]] * 8 + [[f"Word{index}."] for index in range(5_000)], None)
    save_stock_phrases(tmp_path, [["They ate the pie."]] * 24, PhraseFrequencyModel(tmp_path))
    phrase_model = PhraseFrequencyModel(tmp_path)
    expected_count = 8 * 24 / 32  # the counts of `we ate the`, `ate the pie` and `ate the`
    expected_score = 1 / (1 + (expected_count / 1.0064) ** -0.57)
    assert phrase_model.count_stock_phrases(["we", "ate", "the", "pie"]) == pytest.approx(expected_score, abs=0.01)
    assert phrase_model.count_stock_phrases(["we", "sold", "a", "pie"]) < 0.2
