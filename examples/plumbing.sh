#!/bin/sh
# `trvs eval` from plumbing alone. usage: plumbing.sh ENV SPLIT AGENT...
set -eu
env=$1 split=$2
shift 2
for task in $(trvs open-environment "$env" --split "$split"); do
    episode=$(trvs run-agent "$task" --agent "$@" | trvs score)
    trvs verify-closure "$episode" >&2
    echo "$episode"
done
