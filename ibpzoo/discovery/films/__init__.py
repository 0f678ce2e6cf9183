"""The search for the objects that recur in a film, among the pixels that are not background.

A *sprite* is one object's mask and appearance, cut to its own size. A *placing* is a sprite at a
place in a frame. The work follows the number of foreground pixels, and not the frames' size.
"""
