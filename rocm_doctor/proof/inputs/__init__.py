"""The models and data sets of the hubs: what is on disk already, and downloading the rest."""
