import gc
import threading

from chatshim.cli.threads import DURING_JOBS, USUAL, Threads


def test_full_collections_wait_until_the_last_job_has_ended():
    before, gate = gc.get_threshold(), threading.Event()
    try:
        with Threads() as threads:
            threads.submit(gate.wait, 30)
            assert threads.submit(int, "not a number").exception()
            during = gc.get_threshold()
            gate.set()
        assert (during, gc.get_threshold()) == (DURING_JOBS, USUAL)
    finally:
        gc.set_threshold(*before)
