"""Hugging Face's Text Generation Inference."""

from chatshim.backends.tgi.backend import Tgi

__all__ = ["Tgi"]
