"""``fit``, ``Fit``, ``load`` and ``simulate``, which bring the folders below together."""
