"""Sounds as AudioSet classes: from YAMNet, which makes the `sounds` track, or from PANN's last layer."""
