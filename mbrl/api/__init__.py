"""The functions behind the commands. Each resolves settings, opens a job, calls the library and writes."""
