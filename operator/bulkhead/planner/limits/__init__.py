"""Works out the inputs of the admission policies, the quotas and Kueue's queues."""
