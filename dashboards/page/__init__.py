"""The built-in page. uplot.js and uplot.css are uPlot 1.6.32, unchanged, under uplot.LICENSE.txt."""
