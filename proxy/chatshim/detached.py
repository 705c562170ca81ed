from chatshim.concurrency.detached import run_detached

__all__ = ["run_detached"]
