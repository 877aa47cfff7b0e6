"""The maps as scikit-learn regressors."""
