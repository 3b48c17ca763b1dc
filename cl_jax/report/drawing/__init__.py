"""Draws a report's figures: `layout` makes a block into a canvas, for `svg` or `pdf` to write.

Every command ends by saving a report. Loading matplotlib and drawing as many bare plots takes ten
times as long as this does, half a second of a command that may last six. So only the PDF, which
is made on request, goes through matplotlib.
"""
