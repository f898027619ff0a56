# Completion of heddle and heddle-run for bash. Commands and flags come from the program's own --help.

_heddle_choices() {
  local program=$1 previous=$2 current=$3 command=${COMP_WORDS[1]} help
  if [[ $program == *heddle-run ]]; then
    command=
  elif ((COMP_CWORD == 1)); then
    "$program" --help 2>/dev/null | sed -n 's/^heddle \([a-z-]\+\).*/\1/p'
    echo --help
    return
  fi
  help=$("$program" ${command:+"$command"} --help 2>/dev/null)
  case $previous in
  --device) echo cpu cuda opencl ;;
  --precision) echo f32 tf32 f16 bf16 ;;
  --emit) echo bundle c object ;;
  --channels) echo rgb bgr grey ;;
  --layout) echo nchw nhwc ;;
  --target) echo cpu cuda opencl ;;
  *)
    if [[ $current == -* ]]; then
      sed -n 's/^  \(--[a-z-]\+\).*/\1/p' <<<"$help"
    elif ((COMP_CWORD == 2)); then
      sed -n '1s/^Usage: heddle [a-z]\+ \([a-z]\+|[a-z|]\+\).*/\1/p' <<<"$help" | tr '|' ' '
    fi
    ;;
  esac
}

# With nothing to offer, the shell completes file names.
_heddle() {
  local program=${1/#\~\//$HOME/}
  mapfile -t COMPREPLY < <(compgen -W "$(_heddle_choices "$program" "$3" "$2")" -- "$2")
}

complete -o default -F _heddle heddle heddle-run
