"""What is known of the cloud, and the executor through which every read and write goes."""
