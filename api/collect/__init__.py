"""Collecting a run's responses. The names below are all that a provider needs."""

from .provider import Access, Failure, Provider, Question, Reply

__all__ = ["Access", "Failure", "Provider", "Question", "Reply"]
