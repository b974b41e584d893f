"""Runs statements on Shardmill and on reference engines, and compares the results."""
