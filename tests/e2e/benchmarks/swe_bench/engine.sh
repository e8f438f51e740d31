#!/usr/bin/env bash
# Stands in for Docker or Podman, and confines nothing. A "container" is a copy of the clone beside this script.
# It has the limits of both: Docker 20.10 has no `run --quiet`, and Podman needs an image's registry.
set -eu
here=$(dirname "$0")

case $1 in
run)
    flags=$*
    echo "$flags" >>"$here/runs.log"
    while [ "$1" != --name ]; do shift; done
    # What is left is: --name NAME --entrypoint=sh -- IMAGE -c SCRIPT
    [[ $flags != *--quiet* && $5 == docker.io/* ]] || exit 125
    # The progress of a pull is more than a pipe holds.
    head -c 200000 /dev/zero | tr '\0' . >&2
    folder=$here/containers/$2
    mkdir -p "$here/containers"
    cp -R "$here/clones/toy" "$folder"
    [[ $flags == *--network=none* ]] || touch "$folder.online"
    exec sh -c "$7"
    ;;
exec)
    # exec -i NAME timeout -s KILL SECONDS bash -c SCRIPT
    folder=$here/containers/$3
    # While this file exists, the engine answers and its containers are gone.
    [ ! -e "$here/restarting" ] || exit 125
    [ ! -e "$folder.online" ] || export HAS_NETWORK=yes
    cd "$folder"
    exec bash -c "$(printf %s "${10}" | sed "s|/tmp/full.git|$folder.git|g; s|/testbed|$folder|g")"
    ;;
esac
