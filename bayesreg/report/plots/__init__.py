"""Drawing on Matplotlib axes, from plain arrays and frames. No global setting is touched.

Each artist's ``gid`` says what it shows, as in ``"estimate"`` or ``"reference"``.
"""
