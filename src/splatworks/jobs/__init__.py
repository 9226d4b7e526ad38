"""One public function for each command. Jobs do not import each other."""
