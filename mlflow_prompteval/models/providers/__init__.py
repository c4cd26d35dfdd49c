"""One module for each model API. An SDK is imported only when a request is sent."""
