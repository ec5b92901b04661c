"""Models that outlive the process: their versioned state, and the file that holds it."""
