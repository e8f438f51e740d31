//! the live page and report.html.
