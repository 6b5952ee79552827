# Prints each place where a compile may have looked for a file. The first letter of a line says what follows it:
#
#   S  a folder that is searched for headers
#   N  header names that are looked for in each S folder; the names on one line share their first component
#   P  a path at which a header is looked for
#   O  a word of the compile's commands, which may name an input file
#   V  nothing. Some lookup cannot be known, so this compile must be scanned every time.
#
# Run by: scan.sh, for each scan. It sets the variable `input` before each file, to say what the file holds:
#
#   messages    the preprocessor's -v output        directives  the lines of its output that start with #
#   options     the plan and the command line       source      a source or header that mentions has_include
#
# Fails if the messages have no list of search folders.

function emit(line) {
  if (!(line in emitted)) print line
  emitted[line]
}

function folder_of(path) {
  return sub(/\/[^\/]*$/, "", path) ? path : "."
}

# `beside` is the folder that is tried before the search folders: for #include "name", that of the including file.
function look_for(name, beside,    first) {
  if (name ~ /[\\\t]/) emit("V")
  if (name ~ /^\//) return emit("P " name)
  if (beside != "") emit("P " beside "/" name)
  if (name in named) return
  named[name]
  first = name
  sub(/\/.*/, "/", first)
  groups[first] = (first in groups ? groups[first] "\t" : "") name
}

# For an include that may come before any code. There, GCC prefers the precompiled header NAME.gch.
function look_for_early(name, beside) {
  look_for(name, beside)
  look_for(name ".gch", beside)
}

input == "messages" {
  if (/search starts here:$/) listing = 1
  else if (/^End of search list/) { listing = 0; has_list = 1 }
  else if (listing) emit("S " substr($0, 2))
  else if (sub(/^ignoring (nonexistent|duplicate) directory "/, "") && sub(/"$/, "")) emit("S " $0)
}

input == "options" {
  rest = $0
  while (match(rest, /"([^"\\]|\\.)*"|'[^']*'|[^ "']+/)) {
    word = substr(rest, RSTART, RLENGTH)
    rest = substr(rest, RSTART + RLENGTH)
    gsub(/^["']|["']$/, "", word)
    if (previous == "-include" || previous == "-imacros") look_for_early(word, ".")
    else if (previous ~ /^-(o|MM?D|MF|MT|MQ|dependency-file|serialize-diagnostic-file|-output-pch=?)$/) written[word]
    else if (previous !~ /^-([DUx]|dumpbase|main-file-name)$/ && word !~ /^-[DU]/) {
      value = word
      sub(/^(@|-[^=]*=)/, "", value)
      if (value !~ /^-|\.(o|obj|dwo|su|gcno|gcda)$/) words[value]
    }
    previous = word
  }
}

# Tracks the stack of open files by the line markers' flags: 1 enters a file, 2 leaves it. A marker without a flag may
# come from `#line`, which changes the file's name but not the folder in which its includes are looked for.
input == "directives" && /^# [0-9]+ "/ {
  name = $0
  sub(/^[^"]*"/, "", name)
  flags = name
  sub(/"[^"]*$/, "", name)
  sub(/.*"/, "", flags)
  if (!(0 in stack)) stack[depth = 0] = name
  else if (flags ~ /^ 1/) stack[++depth] = name
  else if (flags ~ /^ 2/ && depth) depth--
}

input == "directives" && /^#(include|include_next|import|__include_macros) / && match($0, /"[^"]*"|<[^>]*>/) {
  name = substr($0, RSTART + 1, RLENGTH - 2)
  beside = substr($0, RSTART, 1) == "\"" ? folder_of(stack[depth]) : ""
  if (depth) look_for(name, beside); else look_for_early(name, beside)
}

# No output of the preprocessor shows what __has_include asked for, so that is read from the sources. Libraries wrap it
# in macros of their own, such as _CCCL_HAS_INCLUDE, whose uses count too.
input == "source" {
  sub(/\r$/, "")
  if (FNR == 1) sub(/^\357\273\277/, "")
  line = continued $0
  continued = sub(/\\$/, "", line) ? line : ""
  if (continued != "" || tolower(line) !~ /has_include/) next
  gsub(/\/\*([^*]|\*+[^*\/])*\*+\//, " ", line)
  if (line !~ /^(.*\*\/)?[ \t]*#[ \t]*(if|elif|define)[^a-z]/) next
  sub(/[ \t](\/\/|\/\*).*/, "", line)
  gsub(/defined[ \t(]*[A-Za-z0-9_]+/, "", line)
  is_macro = match(line, /^[ \t]*#[ \t]*define[ \t]+[A-Za-z0-9_]+/)
  is_wrapper = is_macro && tolower(substr(line, 1, RLENGTH)) ~ /has_include/
  if (is_macro) line = substr(line, RLENGTH + 1)
  while (match(tolower(line), /[a-z0-9_]*has_include[a-z0-9_]*[ \t]*/)) {
    is_builtin = substr(line, RSTART, RLENGTH) ~ /^__has_include/
    line = substr(line, RSTART + RLENGTH)
    if (line !~ /^\(/) {
      if (is_builtin && !is_wrapper) emit("V")
      continue
    }
    sub(/^\([ \t]*/, "", line)
    if (match(line, /^<[^>]*>/) && (!is_macro || line ~ /^<[^>]*[.\/][^>]*>/ && !is_wrapper)) look_for(substr(line, 2, RLENGTH - 2), "")
    else if (match(line, /^"[^"]*"/) && !is_macro) look_for(substr(line, 2, RLENGTH - 2), folder_of(FILENAME))
    else if (!is_wrapper || line !~ /^[A-Za-z0-9_]+[ \t]*\)/) emit("V")
  }
}

END {
  for (word in words) if (!(word in written)) print "O " word
  for (first in groups) print "N " groups[first]
  exit !has_list
}
