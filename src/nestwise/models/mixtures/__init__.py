"""What growth mixtures and latent class models share."""
