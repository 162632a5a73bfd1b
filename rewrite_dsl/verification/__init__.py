"""Tests each rule on graphs generated from its own text."""
