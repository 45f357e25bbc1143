"""What every stage shares: errors, dtypes and the contracts between stages. Internal."""
