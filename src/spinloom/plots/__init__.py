"""Figures from finished results, and the HTML report."""
