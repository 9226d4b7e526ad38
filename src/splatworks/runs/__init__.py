"""What jobs share: the run folder, opening scenes, and scoring them against photos."""
