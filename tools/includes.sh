#!/bin/sh
# Checks that includes run one way. The table of folders in docs/architecture.md is the rule: a file
# includes only from its own folder and those above it, and the last row only from the first,
# but for base/suggestion.h, of which the command links a copy.
set -eu
cd "$(dirname "$0")/.."

rows=$(sed -n '/^## Folders/,/^## /s/^| `\([^|]*\) |.*/\1/p' docs/architecture.md | tr -d '`,')
: "${rows:?docs/architecture.md has no table of folders}"

# shellcheck disable=SC2016,SC2086 # the program is awk's, and each word a folder
find $rows -name '*.[ch]' -exec env ROWS="$rows" awk '
function top(path) {
    if (path ~ "^models/language/") {
        return "models/language"
    }
    sub("/.*", "", path)
    return path
}
BEGIN {
    last = split(ENVIRON["ROWS"], rows, "\n")
    for (row = 1; row <= last; row++) {
        count = split(rows[row], folders, " ")
        for (at = 1; at <= count; at++) {
            rank[top(folders[at])] = ++ranks
            public_only[top(folders[at])] = row == last
        }
    }
}
/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    split($0, parts, /["<>]/)
    from = top(FILENAME)
    to = top(parts[2])
    if (to in rank) {
        fault = rank[to] > rank[from] ? "which is below it" \
              : public_only[from] && !public_only[to] && parts[2] != "base/suggestion.h" \
                ? "which is not public" : ""
    } else {
        # What is no file of the tree is a header of the system, a sibling, or generated.
        fault = to == ".." ? "which is not named from the root" \
              : (getline line <parts[2]) > 0 ? "which is in none of the folders" : ""
        close(parts[2])
    }
    if (fault) {
        printf "%s:%d: %s/ includes %s, %s\n", FILENAME, FNR, from, parts[2], fault
        failed = 1
    }
}
END { exit failed }' {} + >&2
