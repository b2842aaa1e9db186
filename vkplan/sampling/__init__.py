"""Making the sample with which a plan checks a driver. The runtime only compares, so all the judgement is here."""
