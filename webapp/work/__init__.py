"""What all background work shares: leases, worker heartbeats and the broker."""
