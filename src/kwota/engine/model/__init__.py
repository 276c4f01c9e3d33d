"""The engine's state, as data. The layers above hold the rules that change it."""
