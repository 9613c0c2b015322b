#!/bin/sh
# Usage: packaging/help.sh FERRY
# Prints what the command's --help says as a table, with tabs between the columns:
#   command  NAME     SUMMARY  USAGE
#   model    NAME     SUMMARY
#   flag     COMMAND  GROUP    NAME  VALUE  MEANING
set -eu

overview=$("$1" --help)

# The rows under a heading of the overview.
section() {
    printf '%s\n' "$overview" | sed -n "/^$1/,/^\$/s/^  \([^ ]*\)  */\1\t/p"
}

section MODEL | sed 's/^/model\t/'
for command in $(section commands: | cut -f 1); do
    help=$("$1" "$command" --help)
    printf '%s\n' "$help" | awk -v command="$command" -v OFS='\t' '
        NR == 1 { summary = substr($0, index($0, ": ") + 2) }
        /^usage: / { print "command", command, summary, substr($0, 8) }
        /^[a-z].*:$/ { group = substr($0, 1, length - 1) }
        /^  --/ {
            name = $1
            value = /^  --[^ ]* [^ ]/ ? $2 : ""
            # Under a long flag, the meaning is on the next line.
            meaning = substr($0, length(name value) + 4)
            if (meaning == "") {
                getline meaning
            }
            sub(/^ +/, "", meaning)
            print "flag", command, group, name, value, meaning
        }'
done
