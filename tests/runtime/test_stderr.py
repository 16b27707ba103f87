import os

import pytest
from structlog.testing import capture_logs

from negsync.runtime import stderr
from negsync.runtime.stderr import NonBlockingOutput
from tests.support.waiting import eventually


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader) as reading, open(writer, "w"):
        yield reading, writer


@pytest.mark.parametrize("line", ["é\n", "long" * 2000], ids=["short", "long"])
def test_a_line_is_out_when_the_call_returns(tmp_path, monkeypatch, line):
    monkeypatch.setattr(stderr, "_WAIT_SECONDS", 60)
    with open(tmp_path / "log", "w") as file:
        output = NonBlockingOutput(file.fileno())
        for count in range(1, 50):
            output.write(line)
            assert (tmp_path / "log").read_text() == line * count


@pytest.mark.parametrize(("blocking", "width"), [(True, 999), (True, 9999), (False, 9999)])
def test_a_late_reader_gets_the_backlog_in_order_and_a_count_of_the_rest(pipe, monkeypatch, blocking, width):
    reading, writer = pipe
    os.set_blocking(writer, blocking)
    monkeypatch.setattr(stderr, "_MAX_BACKLOG", 100_000)
    output = NonBlockingOutput(writer)
    lines = [f"{number:{width}}\n" for number in range(500)]
    with capture_logs() as logs:
        for line in lines:
            output.write(line)
        os.set_blocking(reading.fileno(), False)
        received = []

        def read_on():
            received.append(reading.buffer.read() or b"")
            return logs

        eventually(read_on)
        read_on()

    [warning] = logs
    assert 0 < warning["lines"] < 500
    assert b"".join(received).decode() == "".join(lines[: -warning["lines"]])


def test_a_reader_that_has_gone_is_no_error(pipe, monkeypatch):
    monkeypatch.setattr(stderr, "_WAIT_SECONDS", 60)
    reading, writer = pipe
    reading.close()
    output = NonBlockingOutput(writer)
    assert [output.write("line\n") for _ in range(3)] == [5] * 3
