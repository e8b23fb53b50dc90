"""A chat's state and its reducer. Nothing here does IO."""
