"""The subscriptions behind the public API and `negsync watch`. The controller does not use them."""
