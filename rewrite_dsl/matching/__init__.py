"""Checked rules to matchers and builders."""
