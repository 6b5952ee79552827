"""Download caches: the folders of `cache.directories`, restored before a job and saved after it."""
