"""What follows from a refusal: for the offer, and for the pod."""
