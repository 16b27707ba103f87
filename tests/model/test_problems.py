import pytest

from negsync.model.problems import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[31m\x00\x7f\x9b", r"\x1b[31m\x00\x7f\x9b"),
        ("a\r\n\tb\u2028", r"a\r\n\tb\u2028"),
        ("\u202e\u2066\u200b\ufeff\u00ad\u00a0", r"\u202e\u2066\u200b\ufeff\xad\xa0"),
        ("\u3164\ufe0f\U000e0041\U000e0100", r"\u3164\ufe0f\U000e0041\U000e0100"),
        ("\ud800", r"\ud800"),
        ("caf\u00e9 \u65e5\u672c \\x1b", "caf\u00e9 \u65e5\u672c \\x1b"),
    ],
)
def test_what_cannot_be_seen_is_escaped_and_the_rest_is_kept(text, shown):
    assert printable(text) == printable(shown) == shown


@pytest.mark.parametrize("filler", ["x", "\x1b", "\U000e0041"])
def test_a_long_message_keeps_its_cause_and_its_advice(filler):
    message = printable(f"cannot attach: {filler * 3000}; raise the quota")
    assert len(message) == 1024 and message.isprintable()
    assert message.startswith("cannot attach: ") and message.endswith("; raise the quota")
    assert printable(message) == message
