"""The training and update pipelines behind both the API and the command line."""
