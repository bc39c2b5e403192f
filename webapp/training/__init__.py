"""What trainers talk to: scoring, episodes, hand-outs and the monitor."""
