"""What is kept about jobs: records, re-runs and usage totals."""
