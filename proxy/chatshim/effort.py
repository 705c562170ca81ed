from chatshim.concurrency.interrupts import checkpoint

__all__ = ["checkpoint"]
