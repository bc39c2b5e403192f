"""What the runs of a suite show: totals, the board and the heatmap."""
