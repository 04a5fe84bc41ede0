#!/bin/sh
# `trvs eval` from plumbing alone. usage: plumbing.sh ENV NAME AGENT...
set -eu
env=$1 name=$2
shift 2
for task in $(trvs plan-evaluation "$env"); do
    trvs run-agent "$task" --agent "$@" | trvs score --no-ref
done | trvs write-evaluation "$env" --name "$name"
