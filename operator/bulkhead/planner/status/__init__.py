"""Works out each pool's status and the words of its conditions."""
