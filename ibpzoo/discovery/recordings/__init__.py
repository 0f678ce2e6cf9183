"""The search for the shapes that recur in a recording, by matching pursuit on its whitened form.

A *template* is a feature's values, (channels, samples). An *event* is one occurrence of it.
"""
