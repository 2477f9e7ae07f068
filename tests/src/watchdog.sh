#!/bin/sh
# Leads a process group, reads the id of its main process, and kills them all once standard input closes.
# shellcheck disable=SC2013,SC2046,SC2086 # lists of ids are split at spaces
trap '' HUP INT TERM

# Finds descendants even if they left the group, as a function under Lambda's emulator does.
family() {
    echo "$1"
    for child in $(cat /proc/"$1"/task/*/children); do
        family "$child"
    done
}

read -r main
read -r _

# If the main process has ended, its id may be another's by now. That one would not be in this group.
read -r stat <"/proc/$main/stat"
set -- ${stat##*) }
if [ "${3-}" = $$ ]; then
    # List them before stopping any: the kernel hangs up an orphaned group that has a stopped member, and a parent
    # that died of it would no longer lead to its children. The second look finds those born meanwhile.
    known=$(family "$main")
    kill -STOP $known
    kill -KILL $known $(family "$main")
fi
kill -KILL 0
