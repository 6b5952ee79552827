"""The cluster as the operator sees it: watches, the store that they fill, and what is kept on a pod."""
