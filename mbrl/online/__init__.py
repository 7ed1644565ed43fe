"""One loop that alternates real steps with updates, for every online learner."""
