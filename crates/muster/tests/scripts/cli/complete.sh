#!/bin/bash
# complete TYPED prints what bash offers after `muster TYPED`.
# shellcheck source=/dev/null
. share/bash-completion/completions/muster
read -ra COMP_WORDS <<< "muster $1"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_muster muster "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
