"""Self-contained HTML pages about a model or one of its queries."""

from torsor.report.page import write_report

__all__ = ["write_report"]
