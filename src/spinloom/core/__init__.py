"""What both halves stand on: errors, files, threads, error bars and parameter grids."""
