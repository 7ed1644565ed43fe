"""What is special to learning from images."""
