"""Attention: its public function, then a module or folder for each family of chips."""
