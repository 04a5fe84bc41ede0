"""Text is UTF-8, whatever the locale."""

from support import ANSWER

# Neither of Python's own ways out of the C locale, so it acts as any other that is not UTF-8.
NOT_UTF_8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_ids_scores_and_output_are_the_same_in_any_locale(bench):
    bench.shell_lab(extra='environment = { WORD = "größe" }', files={"règles/𝛑.txt": "é"})
    script = f'cat règles/𝛑.txt; echo "$WORD" > naïve.txt; {ANSWER}'
    packed, receipt = bench.pack(), bench.episode(script)
    shown = bench.run("show", receipt["episode_id"]).out
    assert "naïve.txt" in shown
    bench.env |= NOT_UTF_8
    assert bench.run("show", receipt["episode_id"]).out == shown
    assert (bench.pack(), bench.episode(script)) == (packed, receipt)
