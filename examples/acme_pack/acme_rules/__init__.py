"""The pack `acme`. It is the rule files in this folder."""
