"""What is counted: quota in the cohort tree and capacity on nodes, and the what-if that changes them for a moment."""
