#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"

namespace shoal {
namespace {

// Bash also breaks words at = and :, so those that were typed without a space between are joined again.
constexpr std::string_view kBashScript = R"script(_shoal() {
  local line=${COMP_LINE:0:COMP_POINT} words=() word i
  for ((i = 0; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if ((i == 0)) || [[ $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    words[${#words[@]} - 1]+=${line:0:${#word}}
    line=${line:${#word}}
  done
  COMPREPLY=()
  {
    read -r word
    if [[ $word == files ]]; then compopt -o default; fi
    while IFS=$'\t' read -r word _; do COMPREPLY+=("$word"); done
  } < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _shoal shoal
)script";

constexpr std::string_view kZshScript = R"script(#compdef shoal
_shoal() {
  local -a lines offers
  local program=${${(Q)words[1]}/#\~\//$HOME/}
  lines=("${(@f)$($program __complete "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  compset -P 1 '--*='
  if [[ $lines[1] == files ]]; then
    _files
  else
    offers=("${(@)lines[2,-1]/$'\t'/:}")
    _describe shoal offers
  fi
}
if [[ $funcstack[1] == _shoal ]]; then _shoal "$@"; else compdef _shoal shoal; fi
)script";

constexpr std::string_view kFishScript = R"script(function __shoal_ask
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    command -q $program; and $program __complete $words "$typed" 2>/dev/null
end
function __shoal_words
    set -l flag (commandline -ct | string match -r -- '^--[^=]*=')
    for line in (__shoal_ask)[2..]
        printf '%s%s\n' "$flag" $line
    end
end
complete -c shoal -f -a '(__shoal_words)'
complete -c shoal -F -n '__shoal_ask | string match -q files'
)script";

}  // namespace

int completion_command(const Arguments& arguments, Console& /*console*/) {
  const std::string& shell = arguments.shell;
  if (shell != "bash" && shell != "zsh" && shell != "fish")
    fail_input("name the shell, which is bash, zsh or fish{}", shell.empty() ? "" : ", not '" + shell + "'");
  const std::string_view script = shell == "bash" ? kBashScript : shell == "zsh" ? kZshScript : kFishScript;
  Stream::output().write(arguments.json ? dump_json({{"script", script}}) + "\n" : std::string(script));
  return 0;
}

}  // namespace shoal
