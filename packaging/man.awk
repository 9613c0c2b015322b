# Usage: packaging/help.sh FERRY | awk -f packaging/man.awk - packaging/ferry.1.in
# Puts the commands, models and flags in the places that the page keeps for them.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function item(term, meaning) {
    return ".TP\n" term "\n" roff(meaning) "\n"
}

BEGIN { FS = "\t" }

NR == FNR && $1 == "command" {
    part["@COMMANDS@"] = part["@COMMANDS@"] item("\\fB" roff($4) "\\fR", $3)
}

NR == FNR && $1 == "model" {
    part["@MODELS@"] = part["@MODELS@"] item("\\fB" roff($2) "\\fR", $3)
}

# Commands share whole groups, so the first that takes one gives its flags.
NR == FNR && $1 == "flag" {
    if (!($3 in first)) {
        first[$3] = $2
        groups[++group_count] = $3
    }
    if (!(($3, $2) in takes)) {
        takes[$3, $2]
        takers[$3] = takers[$3] (first[$3] == $2 ? "" : ", ") $2
    }
    if (first[$3] == $2) {
        flags[$3] = flags[$3] item("\\fB" roff($4) "\\fR" ($5 ? " \\fI" roff($5) "\\fR" : ""), $6)
    }
}

NR == FNR { next }

$0 == "@FLAGS@" {
    for (at = 1; at <= group_count; at++) {
        group = groups[at]
        title = toupper(substr(group, 1, 1)) substr(group, 2)
        printf ".SS %s (%s)\n%s", title, takers[group], flags[group]
    }
    next
}

$0 in part { printf "%s", part[$0]; next }

{ print }
