# Bash completion for ferry(1). It reads the commands, models and flags from the command's --help.

# The names under a heading of the help that it reads.
_ferry_section() {
    sed -n "/^$1/,/^\$/s/^  \([^ ]*\).*/\1/p"
}

# Offers those of the words in $1 that start with $2, each after the text $3.
_ferry_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -P "${3-}" -W "$1" -- "$2")
}

_ferry_devices() {
    "$1" devices --json 2>/dev/null | grep -o '"name": *"[^"]*"' | cut -d '"' -f 4
}

_ferry() {
    local ferry=${1/#\~\//$HOME/} word=$2 flag=$3 command=${COMP_WORDS[1]} help value
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _ferry_offer "$("$ferry" --help | _ferry_section commands:) --help --version" "$word"
        return
    fi
    # Bash takes --flag=value as three words.
    [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word == = ]] && word=
    help=$("$ferry" "$command" --help 2>/dev/null) || return 0
    value=$(awk -v flag="$flag" '$1 == flag && /^  --[^ ]* [^ ]/ { print $2 }' <<<"$help")

    if [[ $flag == --devices ]]; then
        _ferry_offer "npu gpu $(_ferry_devices "$ferry")" "${word##*,}" "${word%"${word##*,}"}"
    elif [[ $value == *'|'* ]]; then
        _ferry_offer "${value//|/ }" "$word"
    elif [[ $value == *FILE ]]; then
        compopt -o default 2>/dev/null
    elif [[ $value == DIR ]]; then
        compopt -o dirnames 2>/dev/null
    elif [[ $value ]]; then
        return 0
    elif [[ $word == -* || $command == devices ]]; then
        _ferry_offer "$(awk '/^  --/ { print $1 }' <<<"$help") --help" "$word"
    elif [[ $command == conform ]]; then
        _ferry_offer "$(_ferry_devices "$ferry")" "$word"
    elif ((COMP_CWORD == 2)); then
        mapfile -t COMPREPLY < <(compgen -f -- "$word" | grep -E '[.](onnx|gguf)$')
        _ferry_offer "$(_ferry_section MODEL <<<"$help")" "$word"
        compopt -o filenames -o plusdirs 2>/dev/null
    else
        compopt -o default 2>/dev/null
    fi
    return 0
}

complete -F _ferry ferry
