"""One round, written once against the array API: histograms -> splits -> votes and new weights."""
