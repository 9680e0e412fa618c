"""The figures that several models share. These modules gather the numbers, and ``report.plots`` draws them."""
