"""The command line: it converts flags into a job, runs the job and prints the outcome."""
