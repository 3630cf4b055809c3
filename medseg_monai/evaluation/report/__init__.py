"""report.html: a self-contained page that needs no network."""

from .page import render_report

__all__ = ["render_report"]
