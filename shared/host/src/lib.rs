//! What a process needs from its surroundings: clock, ids, settings, logs and AWS configuration.
