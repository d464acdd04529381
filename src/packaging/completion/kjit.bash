# Completion for kjit and kjitd, read from their --help, so that it cannot fall behind.

_kjit() {
    local word=${COMP_WORDS[COMP_CWORD]} command=() each choices
    for each in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $each =~ ^[a-z]+$ && ${#command[@]} -lt 2 ]] || break
        command+=("$each")
    done
    if [[ $word == -* ]]; then
        choices=$("$1" "${command[@]}" --help 2>/dev/null | grep -E '^ +-' | grep -oE -- ' --[a-z-]+')
    else
        choices=$("$1" --help | awk -F '  +' -v typed="${command[*]}" '
            /^[^ ]/ { listing = $0 == "Commands:" }
            listing && split($2, name, " ") { print typed == "" ? name[1] : typed == name[1] ? name[2] : "" }')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}

complete -o default -F _kjit kjit kjitd
