"""What a training does, beside its forecast and beside second opinions."""
