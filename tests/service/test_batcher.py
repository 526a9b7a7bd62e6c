import threading

import pytest

from rdet2_service.batcher import Batcher


class Held:
    """A batcher whose one worker is busy until `finish`, so that tests decide what is waiting."""

    def __init__(self, work=lambda items: items, max_batch=8):
        self.batches, self.release, busy = [], threading.Event(), threading.Event()

        def run(items):
            if items == ["hold"]:
                busy.set()
                self.release.wait()
                return items
            self.batches.append(items)
            return work(items)

        self.batcher = Batcher(run, 1, max_batch)
        self.batcher.submit("hold")
        assert busy.wait(10)  # a lone job starts without waiting for company

    def finish(self):
        self.release.set()
        self.batcher.close()
        return self.batches


def test_batches_fill_to_the_limit_and_each_job_gets_its_own_result():
    held = Held(lambda items: [-item for item in items])
    futures = [held.batcher.submit(item) for item in range(7 + 4 + 20)]
    assert [len(batch) for batch in held.finish()] == [8, 8, 8, 7]
    assert [future.result() for future in futures] == [-item for item in range(31)]


def test_a_batch_holds_one_kind_and_the_oldest_job_goes_first():
    held = Held(max_batch=3)
    for item in ["a1", "b1", "a2", "c1", "a3", "a4", "b2"]:
        held.batcher.submit(item, kind=item[0])
    assert held.finish() == [["a1", "a2", "a3"], ["b1", "b2"], ["c1"], ["a4"]]


def test_cancelled_jobs_never_run():
    held = Held()
    futures = [held.batcher.submit(item) for item in range(51)]
    assert all(future.cancel() for future in futures[:50])
    assert held.finish() == [[50]]


def test_a_failure_stays_with_the_guilty_job():
    held = Held(lambda items: [12 // item for item in items])
    futures = [held.batcher.submit(item) for item in (1, 2, 0, 3, 4)]
    held.finish()
    with pytest.raises(ZeroDivisionError):
        futures.pop(2).result()
    assert [future.result() for future in futures] == [12, 6, 4, 3]


def test_a_batch_too_large_for_memory_is_split():
    def work(items):
        if len(items) > 2:
            raise MemoryError
        return items

    held = Held(work)
    futures = [held.batcher.submit(item) for item in range(8)]
    held.finish()
    assert [future.result() for future in futures] == list(range(8))
