#!/bin/sh
# Needs `shardmill` on the PATH, and a `python3` that has requirements.txt installed.
set -eu
cd "$(dirname "$0")"

shardmill load questions questions.csv --key id
shardmill derive questions embedding --exec "python3 embed.py" --from text --arrow --batch-size 32
shardmill derive questions int8 --exec "python3 reduce.py" --from embedding
shardmill query --format table <nearest.sql
