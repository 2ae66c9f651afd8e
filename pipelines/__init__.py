"""One recipe a job."""
