"""Estimating the speed of flatlite and of LiteRT on Arm cores, with no Arm hardware."""
