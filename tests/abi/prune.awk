# Usage: awk -f tests/abi/prune.awk GROWABLE RELEASED_ABI TODAYS_ABI
# Prints today's description without what a later release may add to a type: enumerators, and fields
# past the old end of a struct that may grow. Any difference that is left is a break.
#
# abidiff's own rule for fields at the end would hide other changes to the same struct.

function attribute(name) {
    return match($0, " " name "='[^']*'") ? substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 4) : ""
}

FNR == 1 { file++ }
file == 1 { grows[$1]; next }

/<class-decl / { type = attribute("name") }
/<enum-decl / { type = attribute("name") }

file == 2 {
    if (/<class-decl .* size-in-bits=/) {
        old_size[type] = attribute("size-in-bits") + 0
    } else if (/<var-decl name='struct_size'/) {
        grows[type]
    } else if (/<enumerator /) {
        old_enumerators[attribute("name")]
    }
    next
}

/<enumerator / && !(attribute("name") in old_enumerators) { next }

type in grows && type in old_size {
    if (/<class-decl / && attribute("size-in-bits") + 0 > old_size[type]) {
        sub(/size-in-bits='[0-9]*'/, "size-in-bits='" old_size[type] "'")
    } else if (/<data-member / && attribute("layout-offset-in-bits") + 0 >= old_size[type]) {
        while (!/<\/data-member>/) {
            getline
        }
        next
    }
}

{ print }
