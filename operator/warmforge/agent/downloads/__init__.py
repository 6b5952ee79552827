"""Download caches: the folders of a pool's `cache.directories`, restored before a job and saved after it.

This package handles the job's disk; start at transfers.py. cache/downloads has the stored format: a manifest lists each
folder's files, and their content is kept in pieces, several small files to a piece. use_list.py chooses
which of them a job gets.
"""
