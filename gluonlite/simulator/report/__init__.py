"""Tells the author what a simulated kernel did: prints, counts, and where it hangs."""
