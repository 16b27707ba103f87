import pytest

from negsync.config.values import duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("100ms", 0.1), ("1.5s", 1.5), ("30s1m", 90), ("1h2m3s4ms", 3723.004), ("8760h", 365 * 86400)],
)
def test_a_duration_is_read_as_seconds(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-1s", "-0", "1m-1s", "1 s", "1S", "1.2.3s", "10mm"])
def test_text_that_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="is not a duration such as 500ms"):
        duration(text)


@pytest.mark.parametrize("text", ["8760h1s", "9" * 20 + "h", "9" * 400 + "s"])
def test_a_duration_of_more_than_a_year_is_refused(text):
    with pytest.raises(ValueError, match="is more than a year"):
        duration(text)
