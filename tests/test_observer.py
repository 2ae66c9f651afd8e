import pytest

import avfeat
from avfeat.errors import Cancelled
from avfeat.observer import note


class Recorder(avfeat.Observer):
    def __init__(self, stop=False):
        self.notes, self.tasks, self.ended, self.stop = [], set(), set(), stop

    def note(self, message):
        self.notes.append(message)

    def progress(self, task, done, total, detail):
        self.tasks.add(task)

    def finished(self, task):
        self.ended.add(task)

    def cancelled(self):
        return self.stop


def test_an_observer_takes_the_place_of_the_terminal_within_its_block(capsys):
    with avfeat.observing(Recorder()) as recorder:
        note("inside")
    note("outside \x1b[2J")
    assert recorder.notes == ["inside"]
    assert capsys.readouterr().err == "outside \\x1b[2J\n"


def test_a_cancelled_extraction_resumes(tmp_path, footage, toys, clean_store):
    with avfeat.observing(Recorder(stop=True)), pytest.raises(Cancelled):
        avfeat.extract(footage, tmp_path, features=toys, device="cpu")
    with avfeat.observing(Recorder()) as recorder:
        avfeat.extract(footage, tmp_path, features=toys, device="cpu")
    assert "Extracting" in recorder.tasks
    assert recorder.tasks == recorder.ended
    assert list(avfeat.open_store(tmp_path)) == list(clean_store)
