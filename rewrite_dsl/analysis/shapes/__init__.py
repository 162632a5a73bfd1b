"""Each operator's types and shapes, from those of its inputs."""
