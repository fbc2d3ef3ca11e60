"""From a peak of requests and a replica's capacity at the SLO to the InferenceReservation that holds them."""
