"""What is special to learning for several agents."""
