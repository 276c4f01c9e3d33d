"""`kwota run`: pods as processes of this machine, on the real clock."""
