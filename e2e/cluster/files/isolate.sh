#!/bin/bash
# isolate.sh ROOT ID [FOLDER:TARGET]...
# Runs as the machine's root, in a mount namespace of its own. Lends a node the machine's programs, and then becomes
# the unprivileged user ID. The kernel locks mounts that a user namespace inherits, so the node can't make them writable.
set -euo pipefail
root=$1 id=$2
shift 2

mount --bind "$root" "$root"
for pair in "$@"; do
  target=$root${pair##*:}
  mkdir -p "$target"
  mount --rbind "${pair%:*}" "$target"
  findmnt --submounts --list --noheadings --output TARGET "$target" | xargs -n 1 mount -o remount,bind,ro
done

# Only a process outside can map a range of ids, and a program has its rights only if it starts after that.
# The node's processes are counted against a limit of their own, and are the first to go when memory runs out.
exec choom --adjust 1000 -- prlimit --nproc=4096 \
  setpriv --reuid="$id" --regid="$id" --clear-groups --pdeathsig KILL \
  unshare --user --net sh -ec '
    echo "waiting for ids"
    until [ -e "$0/connected" ]; do sleep 0.1; done
    exec unshare --mount --uts --ipc --pid --fork --kill-child bash "$0/opt/bin/boot.sh" "$0"' "$root"
