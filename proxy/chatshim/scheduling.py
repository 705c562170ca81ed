from chatshim.concurrency.scheduler import Work

__all__ = ["Work"]
