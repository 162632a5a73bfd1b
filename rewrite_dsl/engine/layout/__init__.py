"""The stage that moves Transposes."""
